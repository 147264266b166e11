"""A converted table."""

from collections.abc import Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from msgspec import Struct, field

from freshrank.core.ids import NO_ID
from freshrank.stores.files import locate


class Table(Struct, frozen=True, kw_only=True):
    kind: str  # behaviors, impressions, ads, profiles or names
    source: str
    uri: str  # a folder of Parquet parts, whose names sort in row order
    rows: int
    parts: int
    fingerprint: str  # of the rows as read: the same in every file format
    rejected: int = 0
    rejected_uri: str | None = None
    duplicates: int = 0  # rows that gave way to a later one with the same id
    in_time_order: bool = False
    columns: dict[str, str] = field(default_factory=dict)  # our name: the source's name
    notes: list[str] = field(default_factory=list)  # what the user should know

    def part_uris(self) -> list[str]:
        return [f"{self.uri}/{part_name(number)}" for number in range(self.parts)]

    def scan(self, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
        """The rows in order, a part at a time."""
        filesystem, path = locate(self.uri)
        for number in range(self.parts):
            with pq.ParquetFile(f"{path}/{part_name(number)}", filesystem=filesystem) as part:
                yield part.read(columns)

    def read(self, columns: Sequence[str] | None = None) -> pa.Table:
        return pa.concat_tables(self.scan(columns))


def part_name(number: int) -> str:
    return f"part-{number:06}.parquet"


def labels(table: Table | pa.Table, column: str) -> pa.Array:
    """A column's ids as they were given: int64 if all are integers, else strings. Null if none."""
    names = [column, f"{column}_text"]
    rows = table.read(names) if isinstance(table, Table) else table
    keys, text = (rows[name].combine_chunks() for name in names)
    numbers = pc.if_else(pc.equal(keys, NO_ID), None, keys)
    if text.null_count == len(text):
        return numbers
    if pc.all(is_negative_integer(text)).as_py():
        return pc.coalesce(text.cast(pa.int64()), numbers)
    return pc.coalesce(text, numbers.cast(pa.string()))


def is_negative_integer(text: pa.Array) -> pa.Array:
    """Which texts spell an int64 below zero. Such an id is an integer, but not its own key."""
    lowest = str(-(2**63))
    fits = pc.or_(pc.less(pc.binary_length(text), len(lowest)), pc.less_equal(text, lowest))
    return pc.and_(pc.match_substring_regex(text, r"^-[1-9]\d{0,18}$"), fits)
