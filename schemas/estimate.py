"""A measured value with its uncertainty."""

from msgspec import Struct


class Estimate(Struct, frozen=True):
    """A value and its confidence interval. A part that the data cannot tell is None."""

    value: float | None
    low: float | None
    high: float | None
