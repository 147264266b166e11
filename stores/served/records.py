"""A batch of answers as one record: MessagePack around two packed arrays."""

from collections.abc import Iterator
from typing import Annotated, Literal, NamedTuple

import msgspec
import numpy as np
from xxhash import xxh32_intdigest

from freshrank.core.arrays import Ints, Longs, Records
from freshrank.core.features import FIELDS, USER_FIELDS
from freshrank.core.linear import ID_FIELDS

# The user's fields are the same for all of a request's ads, and a level fits a byte.
_OWN = range(len(USER_FIELDS), len(FIELDS))
_IDS = [field for field in _OWN if FIELDS[field] in ID_FIELDS]
_LEVELS = [field for field in _OWN if field not in _IDS]
REQUEST = np.dtype(
    [
        ("request", "<i8"),
        ("user", "<i8"),
        ("moment", "<u4"),
        ("items", "<u4"),
        ("fields", "<i4", len(USER_FIELDS)),
    ]
)
ITEM = np.dtype(
    [
        ("ad", "<i8"),
        ("propensity", "<f4"),
        ("ids", "<i4", len(_IDS)),
        ("levels", "u1", len(_LEVELS)),
    ]
)
_LAYOUT = xxh32_intdigest(" ".join(FIELDS).encode())
_RECORD_BYTES = 800_000  # with one more answer, still below a broker's default limit of 1 MB
_Label = Annotated[str, msgspec.Meta(max_length=100)]


class Served(NamedTuple):
    version: str
    arm: str
    requests: Records  # REQUEST
    items: Records  # ITEM: those of the first request, then of the second, and so on


class _Record(msgspec.Struct):
    v: Literal[1]
    layout: int
    version: _Label
    arm: _Label
    requests: bytes
    items: bytes


def pack(
    asked: tuple[Longs, Longs, Longs], sizes: Longs, ads: Longs, fields: Ints, propensities: Records
) -> tuple[Records, Records]:
    """`asked` holds the requests' keys, users and moments, and `sizes` how many ads each got."""
    requests, items = np.zeros(len(sizes), REQUEST), np.empty(len(ads), ITEM)
    requests["request"], requests["user"], requests["moment"] = asked
    requests["items"] = sizes
    firsts = (np.cumsum(sizes) - sizes)[sizes > 0]
    requests["fields"][sizes > 0] = fields[firsts, : len(USER_FIELDS)]
    items["ad"], items["propensity"] = ads, propensities
    items["ids"], items["levels"] = fields[:, _IDS], fields[:, _LEVELS]
    return requests, items


def fields_of(requests: Records, items: Records) -> Ints:
    """Each item's row of FIELDS, given its request beside it."""
    fields = np.empty((len(items), len(FIELDS)), np.int32)
    fields[:, : len(USER_FIELDS)] = requests["fields"]
    fields[:, _IDS], fields[:, _LEVELS] = items["ids"], items["levels"]
    return fields


def encode(served: Served) -> Iterator[bytes]:
    """As many records as it takes. No answer is split."""
    starts = np.append(0, np.cumsum(served.requests["items"], dtype=np.int64))
    before = starts * ITEM.itemsize + np.arange(len(starts)) * REQUEST.itemsize
    first = 0
    while first < len(served.requests):
        end = min(int(np.searchsorted(before, before[first] + _RECORD_BYTES)), len(starts) - 1)
        parts = served.requests[first:end], served.items[starts[first] : starts[end]]
        labels = served.version, served.arm
        yield msgspec.msgpack.encode(_Record(1, _LAYOUT, *labels, *(it.tobytes() for it in parts)))
        first = end


def decode(value: bytes | None) -> Served:
    """Raises ValueError, with the reason, for anything but a whole record of this release."""
    try:
        record = msgspec.msgpack.decode(value or b"", type=_Record)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(str(error)[:300]) from None
    if record.layout != _LAYOUT:
        raise ValueError("it has the fields of another release")
    requests, items = np.frombuffer(record.requests, REQUEST), np.frombuffer(record.items, ITEM)
    if requests["items"].sum(dtype=np.int64) != len(items):
        raise ValueError("its requests and its items do not match")
    return Served(record.version, record.arm, requests, items)
