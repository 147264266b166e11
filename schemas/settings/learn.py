"""Online learning."""

from freshrank.schemas.settings.section import Section


class LearnSettings(Section, frozen=True):
    pass
