"""One measured figure."""

from msgspec import Struct


class Result(Struct):
    name: str
    value: float
    unit: str
    baseline: float | None = None  # the same work by the peer, in the same unit and run
    note: str = ""
