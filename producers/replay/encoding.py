"""Rows as JSON messages, a column at a time."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from freshrank.producers.replay.json_lines import Field, objects
from freshrank.schemas.errors import UserError
from freshrank.schemas.settings import Settings
from freshrank.stores.tables import Table
from freshrank.stores.tables.table import is_negative_integer

_NULL = pa.array(["null"])
Serials = NDArray[np.int64]  # a number for each row, which no other row has


@dataclass(frozen=True)
class Encoding:
    topic: str  # without the prefix
    lines: Callable[[pa.RecordBatch, Serials], pa.Array]  # a string a row, ending in a line feed


def encoding_for(table: Table, settings: Settings) -> Encoding:
    if table.kind == "impressions":
        return Encoding("feedback", partial(_feedback, "slot" in table.columns))
    if table.kind != "behaviors":
        raise UserError(
            f"{table.source} holds {table.kind}. Give replay a log of behaviour or impressions."
        )
    behaviors = pa.array([_json(name) for name in settings.interest.weights])
    optional = [name for name in ("brand", "ad") if name in table.columns or "ad" in table.columns]
    return Encoding("events", partial(_events, behaviors, optional))


def _events(behaviors: pa.Array, optional: list[str], rows: pa.RecordBatch, _: Serials) -> pa.Array:
    return objects(
        user=_ids(rows, "user"),
        behavior=Field(-1 - rows["behavior"].to_numpy().astype(np.int64), behaviors),
        time=Field(rows["time"].to_numpy(), _NULL),
        # Even a null category is written: an event that names nothing is a dead letter.
        category=_ids(rows, "category"),
        **{name: _ids(rows, name) for name in optional},
    )


def _feedback(slots: bool, rows: pa.RecordBatch, requests: Serials) -> pa.Array:
    """A click shares a string with its impression, so that Kafka gets both or neither."""
    shown, clicked = _reports("impression", slots, rows, requests), np.array(rows["clicked"])
    if not clicked.any():
        return shown
    clicks = _reports("click", slots, rows.filter(clicked), requests[clicked])
    after = pc.replace_with_mask(pa.repeat("", len(rows)), clicked, clicks)
    return pc.binary_join_element_wise(shown, after, "")


def _reports(kind: str, slots: bool, rows: pa.RecordBatch, requests: Serials) -> pa.Array:
    return objects(
        request=Field(requests, _NULL),
        user=_ids(rows, "user"),
        ad=_ids(rows, "ad"),
        kind=Field(np.full(len(rows), -1), pa.array([_json(kind)])),
        time=Field(rows["time"].to_numpy(), _NULL),
        **({"slot": _ids(rows, "slot")} if slots else {}),
    )


def _ids(rows: pa.RecordBatch, name: str) -> Field:
    values, text = np.maximum(rows[name].to_numpy(), -1), rows[f"{name}_text"]
    if text.null_count == len(text):
        return Field(values, _NULL)
    encoded = text.dictionary_encode()
    distinct, codes = encoded.dictionary, encoded.indices.fill_null(-1).to_numpy()
    strings = pa.array(map(_json, distinct.to_pylist()), pa.string())
    words = pc.if_else(is_negative_integer(distinct), distinct, strings)
    return Field(np.where(codes < 0, values, -2 - codes), pa.concat_arrays([_NULL, words]))


def _json(text: str) -> str:
    return msgspec.json.encode(text).decode()
