"""Numbers the values that a ranker has learnt about. Any other value is its field's "rare"."""

from collections.abc import Mapping

import numpy as np

from freshrank.core.arrays import Ints, Longs, Records
from freshrank.core.features import FIELDS
from freshrank.core.lookup import ABSENT, build_index, find_all
from freshrank.schemas.tables import PROFILE_FIELDS

_NAMES = ("slot", "category", "brand", "ad", "campaign", "advertiser", *PROFILE_FIELDS)
# By field: whether its values only name things. The others are levels of an amount.
NOMINAL = np.array([name in _NAMES or name.endswith("_behaviors") for name in FIELDS])
RARE = 2**32 - 1
_EVERY_FIELD = np.arange(len(FIELDS))


def value_keys(values: Ints, fields: Longs = _EVERY_FIELD) -> Longs:
    """`fields` says whose each value is, and is broadcast against them."""
    return fields << 32 | values


class Vocabulary:
    """A code is a place in `keys`. Each field's keys are RARE, then its values, commonest first."""

    def __init__(self, arrays: Mapping[str, Records]) -> None:
        self.keys: Longs = arrays["keys"]
        self._index = build_index(self.keys)
        self.fields, self.values = self.keys >> 32, self.keys & RARE
        self.starts = np.flatnonzero(self.values == RARE).astype(np.int32)
        # Counts go on rising after training, and the nearest level says more than "rare" does.
        highest = np.maximum.reduceat(np.where(self.values == RARE, 0, self.values), self.starts)
        self._ceilings = np.where(NOMINAL, 2**31 - 1, highest).astype(np.int32)

    def __len__(self) -> int:
        return len(self.keys)

    def codes(self, values: Ints, fields: Longs = _EVERY_FIELD) -> Ints:
        keys = value_keys(np.minimum(values, self._ceilings[fields]), fields)
        found = find_all(self._index, keys.ravel()).reshape(keys.shape)
        return np.where(found == ABSENT, self.starts[fields], found)
