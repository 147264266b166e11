"""One user's state: a header and five bounded tables, stored as their used parts end to end.

Only the recall plan depends on a model version, so a model switch needs no rebuild.
"""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from freshrank.core.arrays import Longs, Records, Words
from freshrank.core.jit import inner_kernel

FORMAT = 1

# Tables, in stored order. The first two also number the axes of interest.
CATEGORY, BRAND, EXPOSURES, EVENT_IDS, PLAN = range(5)
MAX_INTERESTS = 40
MAX_EXPOSURES = 200
MAX_EVENT_IDS = 128
LISTS_PER_AXIS = 20

HEADER = np.dtype(
    [
        ("format", "u1"),
        ("held_behavior", "u1"),
        ("sizes", "<i2", 5),
        ("model", "<u4"),  # the tag of the version that made the plan
        ("stamp", "<u8"),  # differs with every write, for compare-and-set
        ("events", "<i8"),
        ("held_category", "<i8"),  # the held event is explained in fold.py
        ("held_brand", "<i8"),
        ("held_time", "<u4"),
        ("clock", "<u4"),  # the time of the latest event that is not held
        ("shown", "<i4"),
        ("clicked", "<i4"),
    ]
)
# `fast` and `slow` are decayed to `time`. `counts` has five bits for each behaviour.
INTEREST = np.dtype(
    [("key", "<i8"), ("time", "<u4"), ("counts", "<i4"), ("fast", "<f4"), ("slow", "<f4")]
)
# `mark` is a hash of the request id, over three flag bits.
EXPOSURE = np.dtype([("ad", "<i8"), ("time", "<u4"), ("mark", "<i4")])
# The recall set, as references to the model's ranked lists of ads. See recall.py.
PLAN_ENTRY = np.dtype([("list", "<i4"), ("score", "<f4")])

STAMP_BYTES = slice(16, 24)
HEADER_WORDS, _INTEREST_WORDS = HEADER.itemsize // 4, INTEREST.itemsize // 4
_DTYPES = (INTEREST, INTEREST, EXPOSURE, np.dtype("<i8"), PLAN_ENTRY)
_ROW_WORDS = np.array([dtype.itemsize // 4 for dtype in _DTYPES])
_CAPACITY = np.array(
    [MAX_INTERESTS, MAX_INTERESTS, MAX_EXPOSURES, MAX_EVENT_IDS, 2 * LISTS_PER_AXIS]
)
_START = np.cumsum([HEADER_WORDS, *(_ROW_WORDS * _CAPACITY)])
MAX_WORDS = int(_START[-1])


class User(NamedTuple):
    """Room for one unpacked state. Every field is a view of `words`."""

    words: Words
    header: Records
    interests: Records  # by axis
    exposures: Records
    event_ids: Longs
    plan: Records


def new_user() -> User:
    words = np.zeros(MAX_WORDS, np.uint32)
    return User(
        words,
        words[:HEADER_WORDS].view(HEADER),
        words[_START[CATEGORY] : _START[EXPOSURES]].view(INTEREST).reshape(2, -1),
        words[_START[EXPOSURES] : _START[EVENT_IDS]].view(EXPOSURE),
        words[_START[EVENT_IDS] : _START[PLAN]].view(np.int64),
        words[_START[PLAN] :].view(PLAN_ENTRY),
    )


class States(NamedTuple):
    """Many stored states. State i is `words[starts[i]:starts[i + 1]]`, and empty if unknown."""

    words: Words
    starts: Longs


def join_states(values: Sequence[bytes | None]) -> States:
    # A value that is not whole words cannot be ours: one zero word makes `unpack` refuse it.
    parts = [b"" if not value else bytes(4) if len(value) & 3 else value for value in values]
    starts = np.fromiter(accumulate(map(len, parts), initial=0), np.int64, len(parts) + 1)
    return States(np.frombuffer(bytearray().join(parts), np.uint32), starts >> 2)


def split_states(states: States) -> list[bytes]:
    data, starts = states.words[: states.starts[-1]].tobytes(), (states.starts * 4).tolist()
    return [data[starts[i] : starts[i + 1]] for i in range(len(starts) - 1)]


@inner_kernel
def _copy(source: Words, start: int, target: Words, at: int, count: int) -> None:
    source, target = source[start : start + count], target[at : at + count]
    for i in range(count):
        target[i] = source[i]


@inner_kernel
def clear(user: User) -> None:
    for i in range(HEADER_WORDS):
        user.words[i] = 0
    user.header[0]["format"] = FORMAT


@inner_kernel
def _has_short_keys(user: User) -> bool:
    """Whether every interest's key fits one word, as most integer ids do. The other is left out."""
    high = 0
    for axis in range(BRAND + 1):
        for entry in user.interests[axis, : user.header[0]["sizes"][axis]]:
            high |= entry["key"] >> 32
    return high == 0


@inner_kernel
def unpack(words: Words, start: int, end: int, user: User) -> bool:
    """Loads a stored state. One that is not in our format leaves `user` empty, and gives False."""
    if end - start >= HEADER_WORDS:
        _copy(words, start, user.words, 0, HEADER_WORDS)
        sizes, at = user.header[0]["sizes"], start + HEADER_WORDS
        sound, lacking = user.header[0]["format"] == FORMAT, at - end
        for table in range(len(_CAPACITY)):
            sound = sound and 0 <= sizes[table] <= _CAPACITY[table]
            lacking += sizes[table] * _ROW_WORDS[table]
        if sound and (lacking == 0 or lacking == sizes[CATEGORY] + sizes[BRAND]):
            for table in range(len(_CAPACITY)):
                own, count = _START[table], sizes[table] * _ROW_WORDS[table]
                if lacking and table <= BRAND:
                    for row in range(own, own + count, _INTEREST_WORDS):
                        user.words[row], user.words[row + 1] = words[at], 0
                        _copy(words, at + 1, user.words, row + 2, _INTEREST_WORDS - 2)
                        at += _INTEREST_WORDS - 1
                else:
                    _copy(words, at, user.words, own, count)
                    at += count
            return True
    clear(user)
    return start == end


@inner_kernel
def pack(user: User, words: Words, at: int) -> int:
    """Stores a state at `at`, and returns where it ends."""
    _copy(user.words, 0, words, at, HEADER_WORDS)
    at, short = at + HEADER_WORDS, _has_short_keys(user)
    for table in range(len(_CAPACITY)):
        own, count = _START[table], user.header[0]["sizes"][table] * _ROW_WORDS[table]
        if short and table <= BRAND:
            for row in range(own, own + count, _INTEREST_WORDS):
                words[at] = user.words[row]
                _copy(user.words, row + 2, words, at + 1, _INTEREST_WORDS - 2)
                at += _INTEREST_WORDS - 1
        else:
            _copy(user.words, own, words, at, count)
            at += count
    return at


@inner_kernel
def copy_user(user: User, target: User) -> None:
    _copy(user.words, 0, target.words, 0, MAX_WORDS)
