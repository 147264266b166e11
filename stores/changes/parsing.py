"""Records of the two topics as tables of changes (see core/edits.py), and the lines refused."""

from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any, NamedTuple, get_args

import msgspec
import numpy as np
import pyarrow as pa
from msgspec import UNSET

from freshrank.core.edits import AD_CHANGES, DESCRIBING, PROFILE_CHANGES, STATUSES, field_bits
from freshrank.core.ids import id_keys
from freshrank.schemas.changes import AdChange, ProfileChange, ProfileField
from freshrank.schemas.messages import Erasure, Id
from freshrank.schemas.tables import PROFILE_FIELDS
from freshrank.stores.lines import Lines, Reject, without_bom

_decode_ad = msgspec.json.Decoder(AdChange).decode
_decode_profile = msgspec.json.Decoder(ProfileChange).decode
_decode_erasure = msgspec.json.Decoder(Erasure).decode
_STATUS_CODES = {None: 0} | {status: code for code, status in enumerate(STATUSES)}


class Parsed(NamedTuple):
    changes: pa.Table
    rejects: list[Reject]
    erases: bool = False  # a user was forgotten


Parse = Callable[[Sequence[bytes | None]], Parsed]


def parse_ads(records: Sequence[bytes | None]) -> Parsed:
    lines, bits = Lines(pa.array(records, pa.binary())), field_bits(AD_CHANGES)
    changes = lines.decode(_decode_ad, lambda line: _decode_ad(without_bom(line)), AdChange(0))
    columns, given = _ids("ad", [it.ad for it in changes]), np.zeros(len(changes), np.uint16)
    for name in [*bits][1:]:
        values, setting = _unless_unset(list(map(attrgetter(name), changes)))
        given[setting] |= bits[name]
        if name == "status":
            columns[name] = np.fromiter(map(_STATUS_CODES.__getitem__, values), np.int8)
        elif f"{name}_text" in AD_CHANGES.names:
            columns |= _ids(name, values)
        else:
            columns[name] = pa.array(values, AD_CHANGES.field(name).type)
    # Pausing 7 must not respell the ad that was added as "7".
    given[given & sum(bits[name] for name in DESCRIBING) != 0] |= bits["ad"]
    return _finish(lines, pa.table(columns | {"given": given}, schema=AD_CHANGES))


def parse_profiles(records: Sequence[bytes | None]) -> Parsed:
    """`user forget` puts its erasures among the changes. One clears every field, and the id."""
    lines, bits = Lines(pa.array(records, pa.binary())), field_bits(PROFILE_CHANGES)
    messages: list[Any] = lines.decode(_decode_profile, _mend_profile, ProfileChange(0, {}))
    erased = {line: it.user_key for line, it in enumerate(messages) if type(it) is Erasure}
    for line in erased:
        messages[line] = ProfileChange(0, dict.fromkeys(get_args(ProfileField)))
    columns = _ids("user", [it.user for it in messages])
    columns["user"][list(erased)] = list(erased.values())
    given = np.full(len(messages), bits["user"], np.uint16)
    for name in PROFILE_FIELDS:
        values, setting = _unless_unset([it.fields.get(name, UNSET) for it in messages])
        given[setting] |= bits[name]
        texts = pa.array([it if it is None else str(it) for it in values], pa.string())
        columns[name] = _as_in_a_table(name, texts, lines) if setting.any() else texts
    changes = pa.table(columns | {"given": given}, schema=PROFILE_CHANGES)
    return _finish(lines, changes)._replace(erases=bool(erased))


PARSERS: dict[str, Parse] = {"catalog": parse_ads, "profiles": parse_profiles}


def _as_in_a_table(name: str, texts: pa.Array, lines: Lines) -> pa.Array:
    from freshrank.stores.tables.values import each_distinct, id_text  # loads every table reader

    read = each_distinct(texts, id_text, pa.string())
    for reason, rows in read.faults.items():
        lines.reject(rows, f"{name} {reason}")
    return read.values


def _mend_profile(line: bytes) -> Any:
    if b'"user_key":' not in line:
        return _decode_profile(without_bom(line))
    return _decode_erasure(line)


def _unless_unset(values: list[Any]) -> tuple[list[Any], Any]:
    """The values with None in place of UNSET, and which were set."""
    setting = np.frombuffer(bytes([value is not UNSET for value in values]), bool)
    if setting.all():
        return values, setting
    if not setting.any():
        return [None] * len(values), setting
    return [None if value is UNSET else value for value in values], setting


def _ids(name: str, ids: Sequence[Id | None]) -> dict[str, Any]:
    keys, spelt = id_keys(ids)
    texts = pa.nulls(len(ids), pa.string())
    if spelt:
        own = zip(ids, keys.tolist(), strict=True)
        texts = pa.array([None if it in (None, key) else str(it) for it, key in own], pa.string())
    return {name: keys, f"{name}_text": texts}


def _finish(lines: Lines, changes: pa.Table) -> Parsed:
    return Parsed(changes.filter(lines.good()) if lines.faults else changes, lines.rejects())
