"""What one check found."""

from typing import Literal

from msgspec import Struct


class Finding(Struct, frozen=True):
    check: str
    status: Literal["ok", "warn", "fail"]  # fail: something does not work, or would lose data
    detail: str
    cure: str = ""
