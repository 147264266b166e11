"""Each user's number of events, by the log and by Redis."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from freshrank.core.arrays import Longs, Records
from freshrank.core.state import HEADER
from freshrank.schemas.messages import Id
from freshrank.stores.tables import Dataset
from freshrank.stores.user_states import UserStates

_USERS_PER_READ = 5000


def logged_counts(dataset: Dataset) -> tuple[Longs, Longs, Callable[[int], Id]]:
    """The users' keys, their counts, and a way from a key back to the id."""
    names = ["user", "user_text"]
    counts = pa.schema(
        {"user": pa.int64(), "user_text": pa.string(), "n": pa.int64()}
    ).empty_table()
    for part in dataset.behaviors.scan(names) if dataset.behaviors else ():
        more = part.append_column("n", pa.repeat(1, len(part))).cast(counts.schema)
        summed = (
            pa.concat_tables([counts, more])
            .group_by("user")
            .aggregate([("user_text", "max"), ("n", "sum")])
        )
        counts = summed.rename_columns({"user_text_max": "user_text", "n_sum": "n"}).select(
            counts.column_names
        )
    counts = counts.sort_by("user")
    users = counts["user"].to_numpy()

    def id_of(key: int) -> Id:
        return counts["user_text"][int(np.searchsorted(users, key))].as_py() or key

    return users, counts["n"].to_numpy(), id_of


def stored_headers(states: UserStates, users: Longs) -> Records:
    """Zeros for a user with no state."""
    headers = bytearray()
    for start in range(0, len(users), _USERS_PER_READ):
        for value in states.fetch(users[start : start + _USERS_PER_READ]):
            headers += value[: HEADER.itemsize] if value else bytes(HEADER.itemsize)
    return np.frombuffer(headers, HEADER)
