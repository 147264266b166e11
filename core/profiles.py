"""Users' profile fields as small codes, in which 0 is "missing"."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from freshrank.core.arrays import Ints, Records, as_int, mix
from freshrank.core.ids import id_key
from freshrank.core.jit import inner_kernel, kernel
from freshrank.core.lookup import Index, build_index, find_all
from freshrank.schemas.tables import PROFILE_FIELDS

_MAX_VALUES = 30_000
_GENDER, _AGE = map(PROFILE_FIELDS.index, ("final_gender_code", "age_level"))
_SEGMENT_VALUES = 16
SEGMENTS = _SEGMENT_VALUES**2
KEPT = -1


class Overrides(NamedTuple):
    """Live changes, which lie over the trained profiles so that those need no copying."""

    lookup: Index
    codes: Records  # as in Profiles, but KEPT where the trained code stands


class Profiles(NamedTuple):
    lookup: Index
    codes: Records  # int16 by row and field, with one more row for users who have no profile
    overrides: Overrides | None = None


def build_profiles(table: pa.Table) -> tuple[Profiles, dict[str, list[str]]]:
    """Encodes a PROFILES table. Also gives each field's values: code c is value c - 1."""
    codes = np.zeros((len(table) + 1, len(PROFILE_FIELDS)), np.int16)
    values = {}
    for column, name in enumerate(PROFILE_FIELDS):
        counts = pa.Table.from_struct_array(pc.value_counts(table[name].drop_null()))
        common = counts.sort_by([("counts", "descending"), ("values", "ascending")])["values"]
        common = common[:_MAX_VALUES].combine_chunks()
        codes[:-1, column] = pc.index_in(table[name], common).fill_null(-1).to_numpy() + 1
        values[name] = common.to_pylist()
    return Profiles(build_index(table["user"].to_numpy()), codes), values


def encode_values(values: pa.Array, trained: list[str]) -> Records:
    """One field's codes. A value that training never saw is hashed to a code above the others."""
    encoded = values.dictionary_encode()
    codes = pc.index_in(encoded.dictionary, pa.array(trained, pa.string())).fill_null(-1)
    codes, first = codes.to_numpy() + 1, 1 + max(len(trained), _SEGMENT_VALUES)
    unseen = encoded.dictionary.filter(codes == 0).to_pylist()
    codes[codes == 0] = [first + mix(id_key(value)) % (2**15 - first) for value in unseen]
    return np.append(codes, 0).astype(np.int16)[encoded.indices.fill_null(-1).to_numpy()]


def profile_codes(profiles: Profiles, users: Records) -> Records:
    # An absent user's row is -1, the last.
    codes = profiles.codes.take(find_all(profiles.lookup, users), axis=0)
    if profiles.overrides is None:
        return codes
    changed = profiles.overrides.codes[find_all(profiles.overrides.lookup, users)]
    return np.where(changed == KEPT, codes, changed)


@inner_kernel
def segment_of(codes: Records) -> int:
    """A profile's segment: its gender and age level."""
    last = _SEGMENT_VALUES - 1
    return min(as_int(codes[_GENDER]), last) * _SEGMENT_VALUES + min(as_int(codes[_AGE]), last)


@kernel
def segments(codes: Records) -> Ints:
    found = np.empty(len(codes), np.int32)
    for i in range(len(codes)):
        found[i] = segment_of(codes[i])
    return found
