"""JSON Lines and Parquet: formats in which values have types."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from freshrank.schemas.errors import UserError
from freshrank.schemas.settings.data import TableSettings
from freshrank.stores.tables.layouts import Layout, plain
from freshrank.stores.tables.sources import Chunk, File, Job

_BATCH_ROWS = 1 << 18
_decode = msgspec.json.Decoder(dict[str, Any]).decode


def json_jobs(
    blocks: Iterator[bytes], file: File, layout: Layout, how: TableSettings
) -> Iterator[Job]:
    line = 1
    for block in blocks:
        if line == 1 and block.lstrip().startswith((b"[", b"{\n")):
            raise UserError(
                f"{file.name} is one JSON document. Save it as JSON Lines, one object a line: "
                "jq -c '.[]' does that for an array."
            )
        yield partial(_parse_json, block, line, file, layout, how)
        line += block.count(b"\n")


def _parse_json(block: bytes, first: int, file: File, layout: Layout, how: TableSettings) -> Chunk:
    texts = block.split(b"\n")
    rows, lines, broken = [], [], []
    partition = file.partition
    for line, text in enumerate(texts, first):
        try:
            rows.append(partition | _decode(text))
            lines.append(line)
        except (msgspec.DecodeError, RecursionError):
            broken.append((line, "the line is not a JSON object", text.decode()))
    # Objects may leave out their nulls, and need not all spell a name alike.
    spellings: dict[str, list[str]] = {}
    for name in dict.fromkeys(name for shape in dict.fromkeys(map(tuple, rows)) for name in shape):
        spellings.setdefault(plain(name), []).append(name)
    groups = list(spellings.values())
    names = [group[0] for group in groups]
    found = layout.match(names, how.columns)
    if rows and first == 1:
        layout.resolve(names, how.columns, file.name)
    columns, quoted = {}, set()
    flat = np.ones(len(rows), bool)
    for ours, position in found.items():
        values: list[Any] = [None] * len(rows)
        for name in groups[position]:
            values = [row.get(name, value) for row, value in zip(rows, values, strict=True)]
        kinds = set(map(type, values)) - {type(None)}
        if kinds & {list, dict}:
            flat &= [not isinstance(value, list | dict) for value in values]
        if kinds == {str}:
            quoted.add(ours)
        else:
            values = [v if v is None or isinstance(v, str) else str(v) for v in values]
        columns[ours] = pa.array(values, pa.string())
    numbers = np.array(lines, np.int64)
    for line in numbers[~flat].tolist():
        broken.append((line, "a field holds a list or an object", texts[line - first].decode()))
    numbers = numbers[flat]
    return Chunk(
        {ours: column.filter(flat) for ours, column in columns.items()},
        dict.fromkeys(names) | {names[at]: ours for ours, at in found.items()},
        numbers,
        lambda row: texts[numbers[row] - first].decode(),
        frozenset(quoted),
        broken,
    )


def parquet_jobs(
    file: File, layout: Layout, how: TableSettings, advance: Callable[[float], None]
) -> Iterator[Job]:
    # Pre-buffering would keep every batch's bytes until the file is closed.
    with pq.ParquetFile(file.info.path, filesystem=file.filesystem, pre_buffer=False) as parquet:
        stored = parquet.schema_arrow.names
        partition = {name: value for name, value in file.partition.items() if name not in stored}
        names = [*stored, *partition]
        found = {
            ours: names[at] for ours, at in layout.resolve(names, how.columns, file.name).items()
        }
        header = dict.fromkeys(names) | {theirs: ours for ours, theirs in found.items()}
        wanted = [name for name in stored if name in found.values()]
        for name in wanted:
            if pa.types.is_nested(parquet.schema_arrow.field(name).type):
                raise UserError(f"{file.name}: `{name}` holds lists or records. Flatten it.")
        line = 1
        for batch in parquet.iter_batches(_BATCH_ROWS, columns=wanted):
            yield partial(_parse_parquet, batch, line, found, header, partition)
            line += len(batch)
            advance(file.info.size * len(batch) / parquet.metadata.num_rows)


def _parse_parquet(
    batch: pa.RecordBatch,
    first: int,
    found: dict[str, str],
    header: dict[str, str | None],
    partition: dict[str, str],
) -> Chunk:
    columns, quoted = {}, set()
    for ours, theirs in found.items():
        if theirs in partition:
            columns[ours] = pa.repeat(partition[theirs], len(batch))
            continue
        column = batch[theirs]
        if pa.types.is_dictionary(column.type):
            column = column.dictionary_decode()
        if column.type == pa.uuid():
            column = pa.array([each and str(each) for each in column.to_pylist()], pa.string())
        if "string" in str(column.type) or "binary" in str(column.type):
            column = column.cast(pa.string())
            quoted.add(ours)
        columns[ours] = column

    def text_of(row: int) -> str:
        values = {found[n]: column[row].cast(pa.string()).as_py() for n, column in columns.items()}
        return msgspec.json.encode(values).decode()

    return Chunk(columns, header, np.arange(first, first + len(batch)), text_of, frozenset(quoted))
