"""What may be shown to a user, and how a list is chosen."""

from freshrank.schemas.settings.section import Section


class FatigueSettings(Section, frozen=True):
    pass


class SelectSettings(Section, frozen=True):
    pass
