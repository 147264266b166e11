"""Logging."""

from freshrank.schemas.settings.section import Section


class LogSettings(Section, frozen=True):
    pass
