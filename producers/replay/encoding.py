"""Rows as JSON messages, a column at a time."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from freshrank.core.ids import NO_ID
from freshrank.schemas.errors import UserError
from freshrank.schemas.settings import Settings
from freshrank.stores.tables import Table
from freshrank.stores.tables.table import is_negative_integer


@dataclass(frozen=True)
class Encoding:
    topic: str  # without the prefix
    lines: Callable[[pa.RecordBatch], pa.Array]  # a string a row, ending in a line feed


def encoding_for(table: Table, settings: Settings) -> Encoding:
    if table.kind != "behaviors":
        raise UserError(f"{table.source} holds {table.kind}. Give replay a behaviour log.")
    behaviors = pa.array([_json(name) for name in settings.interest.weights])
    optional = [name for name in ("brand", "ad") if name in table.columns or "ad" in table.columns]
    return Encoding("events", partial(_events, behaviors, optional))


def _events(behaviors: pa.Array, optional: list[str], rows: pa.RecordBatch) -> pa.Array:
    return _objects(
        user=_ids(rows, "user"),
        behavior=behaviors.take(rows["behavior"]),
        time=rows["time"].cast(pa.string()),
        # Even a null category is written: an event that names nothing is a dead letter.
        category=_ids(rows, "category"),
        **{name: _ids(rows, name) for name in optional},
    )


def _objects(**fields: pa.Array) -> pa.Array:
    pieces = ['{"v":1']
    for name, values in fields.items():
        pieces += [f',"{name}":', values]
    return pc.binary_join_element_wise(
        *pieces, "}\n", "", null_handling="replace", null_replacement="null"
    )


def _ids(rows: pa.RecordBatch, name: str) -> pa.Array:
    keys, text = rows[name], rows[f"{name}_text"]
    numbers = pc.if_else(pc.equal(keys, NO_ID), None, keys).cast(pa.string())
    if text.null_count == len(text):
        return numbers
    encoded = text.dictionary_encode()
    distinct = encoded.dictionary
    strings = pa.array(map(_json, distinct.to_pylist()), pa.string())
    spelled = pc.if_else(is_negative_integer(distinct), distinct, strings)
    return pc.coalesce(spelled.take(encoded.indices), numbers)


def _json(text: str) -> str:
    return msgspec.json.encode(text).decode()
