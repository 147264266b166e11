"""CSV and its kin, cut into blocks that parse side by side."""

import csv
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.csv
from numpy.typing import NDArray

from freshrank.core.jit import kernel
from freshrank.schemas.errors import UserError
from freshrank.schemas.settings.data import TableSettings
from freshrank.stores.tables.layouts import Layout, plain
from freshrank.stores.tables.sources import Chunk, Job
from freshrank.stores.tables.text import MAX_ROW_BYTES

_DELIMITERS = ",\t;|\x01 "
_HEADER_LINES = 50
_NEWLINE, _QUOTE = b'\n"'


@dataclass(frozen=True)
class _Header:
    delimiter: str
    names: list[str]
    found: dict[str, int]


def jobs(blocks: Iterator[bytes], name: str, layout: Layout, how: TableSettings) -> Iterator[Job]:
    first = next(blocks, b"")
    if not first.strip():
        return
    top = first.split(b"\n", _HEADER_LINES)
    header, skipped = _find_header([line.decode() for line in top[:-1]], name, layout, how)
    line, rest = skipped + 1, b""
    for block in itertools.chain([b"\n".join(top[skipped:])], blocks):
        block = rest + block
        data = np.frombuffer(block, np.uint8)
        starts, lines, whole = _rows(data, ord(header.delimiter), block.count(b"\n"))
        if len(starts) > 1:
            yield partial(_parse, block, starts, lines[:-1] + line, header)
        line, rest = line + int(lines[-1]), block[starts[-1] :]
        if not whole or len(rest) > MAX_ROW_BYTES:
            break
    if rest:
        raise UserError(
            f"{name}, line {line}: a quote opens a value and never closes it. "
            'Close it, and write a quote within a value twice: "a 5"" nail".'
        )


def _find_header(
    lines: list[str], name: str, layout: Layout, how: TableSettings
) -> tuple[_Header, int]:
    """The line and delimiter that give the most known columns, and how many lines to skip."""
    splits = [
        (number, delimiter, _split(line, delimiter))
        for number, line in enumerate(lines)
        for delimiter in how.delimiter or _DELIMITERS
        if line.strip()
    ] or [(0, ",", [])]
    if how.header:
        fits = [split for split in splits if len(split[2]) == len(how.header)]
        if not fits:
            raise UserError(
                f"data.{layout.kind}.header lists {len(how.header)} columns, but the first rows "
                f"of {name} have another number. List every column, or set data.delimiter."
            )
        number, delimiter, names = fits[0]
        skipped = number + 1 if list(map(plain, names)) == list(map(plain, how.header)) else 0
        names = how.header
    else:

        def merit(split: tuple[int, str, list[str]]) -> tuple[int, bool, int]:
            known = len(layout.match(split[2], how.columns))
            return known, split[1] != " " and len(split[2]) > 1, -split[0]

        number, delimiter, names = max(splits, key=merit)
        skipped = number + 1
    # Some programs end every row, or only the header, with a delimiter.
    below = [row for at, d, row in splits if at >= skipped and d == delimiter and any(row)]
    width = int(np.median([len(row) for row in below])) if below else len(names)
    spare = [names[width:], *(row[len(names) :] for row in below if len(row) == width)]
    if not any(map(any, spare)):
        names = (names + [""] * width)[:width]
    return _Header(delimiter, names, layout.resolve(names, how.columns, name)), skipped


def _split(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line[: csv.field_size_limit()]], delimiter=delimiter))


@kernel
def _rows(
    data: NDArray[np.uint8], delimiter: int, line_count: int
) -> tuple[NDArray[np.int64], NDArray[np.int64], bool]:
    """The offset and line at which each row starts, and then those of the unfinished rest.

    Stops, with False, at a stray quote that would swallow the rows after it.
    """
    starts = np.zeros(line_count + 1, np.int64)
    lines = np.zeros(line_count + 1, np.int64)
    row = line = 0
    closed = -2
    quoted = False
    for at in range(len(data)):
        byte = data[at]
        if byte == _NEWLINE:
            line += 1
            if not quoted:
                row += 1
                starts[row], lines[row] = at + 1, line
        elif byte == _QUOTE:
            if quoted:
                quoted, closed = False, at
                after = data[at + 1]
                if line > lines[row] and after not in (delimiter, _NEWLINE, _QUOTE):
                    return starts[: row + 1], lines[: row + 1], False
            else:
                quoted = at == starts[row] or data[at - 1] == delimiter or closed == at - 1
    return starts[: row + 1], lines[: row + 1], True


def _parse(
    block: bytes, starts: NDArray[np.int64], lines: NDArray[np.int64], header: _Header
) -> Chunk:
    misshapen: dict[int, int] = {}

    def set_aside(row: pyarrow.csv.InvalidRow) -> str:
        misshapen[row.number - 1] = row.actual_columns
        return "skip"

    def text_of(row: int) -> str:
        return block[starts[row] : starts[row + 1] - 1].decode()

    width = len(header.names)
    wanted = {str(position): pa.string() for position in header.found.values()}
    table = pyarrow.csv.read_csv(
        pa.py_buffer(block)[: starts[-1]],
        pyarrow.csv.ReadOptions(
            column_names=list(map(str, range(width))), use_threads=False, block_size=len(block) + 1
        ),
        pyarrow.csv.ParseOptions(
            delimiter=header.delimiter,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=set_aside,
        ),
        pyarrow.csv.ConvertOptions(
            check_utf8=False, column_types=wanted, include_columns=list(wanted)
        ),
    )
    kept = np.delete(np.arange(len(lines)), list(misshapen))
    ours = {position: name for name, position in header.found.items()}
    return Chunk(
        {name: table[str(position)].combine_chunks() for name, position in header.found.items()},
        {name: ours.get(position) for position, name in enumerate(header.names)},
        lines[kept] if misshapen else lines,
        lambda row: text_of(kept[row]),
        broken=[
            (int(lines[row]), f"the row has {count} fields, not {width}", text_of(row))
            for row, count in misshapen.items()
        ],
    )
