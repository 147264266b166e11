"""The order in which users went from key to key, for the sources that learn from sequences."""

import numpy as np

from freshrank.core.arrays import Records
from freshrank.core.lookup import Index, find_all
from freshrank.offline.catalog import AXES
from freshrank.offline.partitions import in_share
from freshrank.offline.recall.histories import Histories
from freshrank.offline.recall.scores import Sequences

VISIT = np.dtype([("user", "<i8"), ("row", "<i4"), ("time", "<u4")])
_MOST_EVENTS = 50_000_000  # of a longer log, a sample of users who have about this many


def visits(histories: Histories, axis: int, index: Index, log_rows: int) -> Records:
    """By user and time. A run of events on one key is one visit."""
    events = histories.only(in_share(histories.users, _MOST_EVENTS / log_rows)).events
    found = np.empty(len(events), VISIT)
    found["user"], found["time"] = events["user"], events["time"]
    found["row"] = find_all(index, events[AXES[axis]])
    found = found[found["row"] > 0]  # row 0 is "none"
    moved = np.ones(len(found), bool)
    moved[1:] = found[["user", "row"]][1:] != found[["user", "row"]][:-1]
    return found[moved]


def sequences_before(parts: list[Records], cut: int) -> Sequences:
    """One for each user, in the order of their keys, however the users were split."""
    found = np.concatenate([part[part["time"] < cut] for part in parts])
    found = found[np.argsort(found["user"], kind="stable")]
    starts = np.unique(found["user"], return_index=True)[1]
    return Sequences(found["row"].copy(), np.append(starts, len(found)))
