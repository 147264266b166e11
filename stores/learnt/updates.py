"""Records of the `learnt` topic."""

from collections.abc import Iterator
from typing import Literal

import msgspec
import numpy as np

from freshrank.core.ad_counts import AD_COUNT
from freshrank.core.arrays import Records

# How far the weight at a place has moved from its start, in all.
CHANGE = np.dtype([("place", "<u4"), ("change", "<f4")])
_PART_BYTES = 384_000  # of each array: whole rows of either, and together well below 1 MB


class Update(msgspec.Struct, frozen=True):
    """The present values of what has changed since the run's update before this one."""

    v: Literal[1]
    run: int
    number: int
    version: str
    online: bool  # whether the online weights are to serve
    changes: bytes  # CHANGE
    ads: bytes  # AD_COUNT
    more: bool = False  # the next record belongs with this one

    def arrays(self) -> tuple[Records, Records]:
        """Raises ValueError unless they are fit to serve with."""
        changes, ads = np.frombuffer(self.changes, CHANGE), np.frombuffer(self.ads, AD_COUNT)
        counted = (ads["clicked"] >= 0).all() and (ads["shown"] >= ads["clicked"]).all()
        if not (counted and np.isfinite(changes["change"]).all()):
            raise ValueError("it holds an impossible weight or count")
        return changes, ads


def split(update: Update) -> Iterator[Update]:
    """Parts that each fit a record, numbered on from the update's own number."""
    starts = range(0, max(len(update.changes), len(update.ads), 1), _PART_BYTES)
    for i, start in enumerate(starts):
        yield msgspec.structs.replace(
            update,
            number=update.number + i,
            changes=update.changes[start : start + _PART_BYTES],
            ads=update.ads[start : start + _PART_BYTES],
            more=start != starts[-1],
        )


def decode(value: bytes | None) -> Update | None:
    """None for anything but a sound update."""
    try:
        update = msgspec.msgpack.decode(value or b"", type=Update)
        update.arrays()
    except (msgspec.DecodeError, ValueError, RecursionError):
        return None
    return update
