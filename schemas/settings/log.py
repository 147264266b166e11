"""What a command writes to stderr."""

from typing import Literal

from freshrank.schemas.settings.section import Section


class LogSettings(Section, frozen=True):
    format: Literal["text", "json"] = "text"
    level: Literal["debug", "info", "warning", "error"] = "info"
