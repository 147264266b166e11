"""Finds a table's files, and says what a reader of any format hands on."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import fs

from freshrank.schemas.errors import UserError
from freshrank.stores.files import locate
from freshrank.stores.tables.layouts import Layout, plain

CODECS = {".gz": "gzip", ".gzip": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}
FORMATS = (
    dict.fromkeys((".csv", ".tsv", ".tab", ".psv", ".txt", ".dat", ""), "delimited")
    | dict.fromkeys((".jsonl", ".ndjson", ".json"), "json")
    | dict.fromkeys((".parquet", ".pq"), "parquet")
)
_PACKED = {".zip", ".tar", ".tgz", ".xz", ".7z", ".rar", ".xlsx", ".xls", ".ods", ".orc", ".avro"}


@dataclass(frozen=True)
class Chunk:
    """Some rows of one file, not yet checked."""

    columns: dict[str, pa.Array]  # by our names
    header: dict[str, str | None]  # each of the file's columns, and our name for it
    lines: NDArray[np.int64]  # where each row starts, from 1
    text_of: Callable[[int], str]  # a row as the file has it
    quoted: frozenset[str] | None = None  # in a format with types: the columns that are text
    broken: list[tuple[int, str, str]] = field(default_factory=list)  # line, reason, text

    def is_text(self, column: str) -> bool:
        return self.quoted is not None and column in self.quoted

    def is_number(self, column: str) -> bool:
        return self.quoted is not None and column not in self.quoted


Job = Callable[[], Chunk]  # parses on any thread


@dataclass(frozen=True)
class File:
    filesystem: fs.FileSystem
    info: fs.FileInfo
    name: str  # for messages

    @property
    def suffix(self) -> str:
        return _suffix(self.info.base_name)

    @property
    def codec(self) -> str | None:
        return CODECS.get(PurePosixPath(self.info.base_name).suffix.lower())

    @property
    def partition(self) -> dict[str, str]:
        """Columns that are written as folder names: day=2017-05-06/part-0.parquet"""
        folders = [part.partition("=") for part in self.name.split("/")[1:-1]]
        return {name: value for name, equals, value in folders if equals}

    def stamp(self) -> tuple[object, ...]:
        """Changes when the file does. Copying tools keep the mtime, but cannot keep the ctime."""
        local = isinstance(self.filesystem, fs.LocalFileSystem)
        changed = Path(self.info.path).stat().st_ctime_ns if local else 0
        return self.info.path, self.info.size, self.info.mtime_ns, changed


def files_of(uri: str) -> list[File]:
    """The file at `uri`, or the parts in that folder, by name."""
    filesystem, path = locate(uri)
    top = filesystem.get_file_info(path)
    if top.type == fs.FileType.NotFound:
        raise UserError(f"There is no file or folder {uri}.")
    infos = [top] if top.is_file else filesystem.get_file_info(fs.FileSelector(path, False, True))
    files = []
    for info in sorted(infos, key=lambda info: info.path):
        within = info.path.removeprefix(path)
        if info.is_file and "/." not in within and "/_" not in within:
            files.append(File(filesystem, info, top.base_name + within))
    for file in files:
        if file.suffix in _PACKED:
            raise UserError(
                f"{file.name} is not in a format that freshrank reads. Unpack it, or save it as "
                f"CSV, JSON Lines or Parquet. Text may be compressed: {', '.join(CODECS)}."
            )
    return files


def find(directory: str, entries: list[fs.FileInfo], layout: Layout, chosen: str) -> str | None:
    """Where a data folder keeps one table, if it has it."""
    if chosen:
        return chosen if "://" in chosen or chosen.startswith("/") else f"{directory}/{chosen}"
    names = sorted(entry.base_name for entry in entries if is_named(entry.base_name, layout))
    readable = [name for name in names if _suffix(name) in FORMATS]
    if len(readable) > 1:
        raise UserError(
            f"{directory} has {' and '.join(readable)}. Keep one, "
            f"or choose with --set data.{layout.kind}.file={readable[0]}."
        )
    # An archive alone is found too, so that it is refused and not passed over.
    candidates = readable or [name for name in names if _suffix(name) in _PACKED]
    return f"{directory}/{candidates[0]}" if candidates else None


def is_named(name: str, layout: Layout) -> bool:
    return plain(name.partition(".")[0]) in map(plain, layout.files)


def _suffix(name: str) -> str:
    path = PurePosixPath(name.lower())
    return PurePosixPath(path.stem).suffix if path.suffix in CODECS else path.suffix


def looks_like_table(name: str) -> bool:
    return _suffix(name) in FORMATS.keys() - {"", ".txt", ".json"} and not name.startswith(".")
