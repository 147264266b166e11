"""Checks a chunk of rows and brings it into its table's schema."""

import re
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct
from numpy.typing import NDArray

from freshrank.core.ids import NO_ID, Keys, id_key
from freshrank.schemas.settings import Settings
from freshrank.stores.tables import values
from freshrank.stores.tables.layouts import Layout, plain
from freshrank.stores.tables.sources import Chunk
from freshrank.stores.tables.times import TimeReader
from freshrank.stores.tables.values import BadValue, Parsed, each_distinct

_BLANK = re.compile(r'[\s,;|"\x01\x1a]*')


class Rejection(Struct, gc=False):
    """A line of the file of rejected rows."""

    file: str
    line: int
    reason: str
    value: str | None
    row: str
    v: int = 1


@dataclass(frozen=True)
class Checked:
    rows: pa.Table
    lines: NDArray[np.int64]
    rejections: list[Rejection]
    header: dict[str, str | None]


class RowChecker:
    def __init__(self, layout: Layout, settings: Settings) -> None:
        self._layout = layout
        self._how = settings.data.table(layout.kind)
        self._times = TimeReader(self._how)
        self._behaviors = settings.interest.behavior_codes()
        self._required = {group[0] for group in layout.required if len(group) == 1} | {"clicked"}

    def check(self, chunk: Chunk, file: str) -> Checked:
        count, schema = len(chunk.lines), self._layout.schema
        columns: dict[str, pa.Array] = {}
        rejections = [Rejection(file, line, why, None, text) for line, why, text in chunk.broken]
        bad = np.zeros(count, bool)
        for name in schema.names:
            if name in columns:
                continue
            raw = chunk.columns.get(name, pa.nulls(count, pa.string()))
            if f"{name}_text" in schema.names:
                keys, parsed = self._ids(name, raw, chunk, file)
                columns[name], columns[f"{name}_text"] = pa.array(keys), parsed.values
                missing = keys == NO_ID
            else:
                parsed = self._parse(name, raw, chunk, file)
                columns[name], missing = parsed.values, np.array(parsed.values.is_null())
            faults = parsed.faults | ({"is missing": missing} if name in self._required else {})
            for reason, rows in faults.items():
                if rows.any():
                    rejections += _reject(rows & ~bad, f"{name} {reason}", raw, chunk, file)
                    bad |= rows
        rejections = [each for each in rejections if not _BLANK.fullmatch(each.row)]
        rejections.sort(key=lambda each: each.line)
        table = pa.table(columns, schema)
        if bad.any():
            return Checked(table.filter(~bad), chunk.lines[~bad], rejections, chunk.header)
        return Checked(table, chunk.lines, rejections, chunk.header)

    def _ids(self, name: str, raw: pa.Array, chunk: Chunk, file: str) -> tuple[Keys, Parsed]:
        if name not in chunk.columns:
            return np.full(len(raw), NO_ID), Parsed(raw)
        where = partial(_where, raw, chunk, file)
        keys, parsed = values.ids(raw, chunk.is_text(name), self._decimal(name, chunk), where)
        if name == self._layout.unique:
            # In a log, such a line fails for its time.
            titles = [theirs for theirs, ours in chunk.header.items() if ours == name]
            words = list(map(id_key, [*titles, "Total", "TOTAL", "Grand Total"]))
            parsed.faults["marks a line of headings or totals"] = np.isin(keys, words)
        return keys, parsed

    def _parse(self, name: str, raw: pa.Array, chunk: Chunk, file: str) -> Parsed:
        where = partial(_where, raw, chunk, file)
        match name:
            case "time":
                return self._times.read(raw, where)
            case "behavior":
                return each_distinct(raw, self._behavior, pa.int8())
            case "clicked":
                return _clicks(raw, chunk.columns.get("not_clicked"))
            case "price" | "bid":
                return values.prices(raw, self._decimal(name, chunk), where)
            case "true_ctr":
                return Parsed(pa.nulls(len(raw), pa.float32()))
            case "kind":
                return each_distinct(raw, _name_kind, pa.string())
            case "title" | "name":
                return each_distinct(raw, str, pa.string())
            case _:
                return each_distinct(raw, values.id_text, pa.string())

    def _decimal(self, name: str, chunk: Chunk) -> str:
        return "." if chunk.is_number(name) else self._how.decimal

    def _behavior(self, text: str) -> int:
        code = self._behaviors.get(values.id_text(text).lower())
        if code is None:
            raise BadValue("is not in interest.weights or interest.aliases")
        return code


def _reject(
    rows: NDArray[np.bool_], reason: str, raw: pa.Array, chunk: Chunk, file: str
) -> list[Rejection]:
    at = np.flatnonzero(rows)
    return [
        Rejection(file, int(chunk.lines[row]), reason, value, chunk.text_of(row))
        for row, value in zip(at.tolist(), raw.take(at).cast(pa.string()).to_pylist(), strict=True)
    ]


def _clicks(clicked: pa.Array, not_clicked: pa.Array | None) -> Parsed:
    yes = each_distinct(clicked, values.truth, pa.bool_())
    if not_clicked is None:
        return yes
    no = each_distinct(not_clicked, values.truth, pa.bool_()).values
    torn = np.array(pc.equal(yes.values, no).fill_null(False))
    faults = yes.faults | {"contradicts the not-clicked column": torn}
    return Parsed(pc.coalesce(yes.values, pc.invert(no)), faults)


def _name_kind(text: str) -> str:
    if plain(text) not in ("category", "brand", "ad"):
        raise BadValue("is not category, brand or ad")
    return plain(text)


def _where(column: pa.Array, chunk: Chunk, file: str, value: str) -> str:
    row = pc.index(pc.match_substring(column.cast(pa.string()), value), True).as_py()
    return f"{file}, line {chunk.lines[max(row, 0)]}"
