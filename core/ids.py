"""Ids as 64-bit keys, so that integers and strings take the same fast path.

An integer from 0 to 2**63 - 1 is its own key, also when it is written as text: 7 and "7" are one
id, "007" is another. Any other id has a negative key, a 63-bit hash of its text.
"""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from freshrank.schemas.messages import Id

Keys = NDArray[np.int64]

NO_ID = -(2**63)
_LIMIT = 2**63
_FEW = 64  # ids, for which Arrow's fixed cost is more than it saves


def id_key(id_: Id | None) -> int:
    if id_ is None:
        return NO_ID
    if not isinstance(id_, str):
        if 0 <= id_ < _LIMIT:
            return int(id_)
        id_ = str(id_)
    elif id_.isdigit() and id_.isascii() and len(id_) < 20:
        number = int(id_)
        if number < _LIMIT and str(number) == id_:
            return number
    return -1 - xxh3_64_intdigest(id_.encode()) % (_LIMIT - 1)


def id_keys(ids: Sequence[Id | None]) -> tuple[Keys, dict[int, Id]]:
    """The keys of many ids, and by key those ids that a key alone cannot give back."""
    if len(ids) > _FEW:
        with suppress(pa.ArrowException, OverflowError):
            numbers = pa.array(ids, pa.uint64()).cast(pa.int64())
            return numbers.fill_null(NO_ID).to_numpy(zero_copy_only=False, writable=True), {}
    known = {id_: id_key(id_) for id_ in set(ids)}
    keys = np.fromiter(map(known.__getitem__, ids), np.int64, len(ids))
    return keys, {key: id_ for id_, key in known.items() if id_ is not None and id_ != key}
