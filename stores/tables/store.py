"""Keeps converted tables: each is written once, and exists only when its manifest does."""

import secrets
from collections.abc import Callable, Iterable, Iterator
from functools import partial

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq
from filelock import FileLock
from pyarrow import fs
from xxhash import xxh3_64_hexdigest

from freshrank.schemas.settings import Settings
from freshrank.stores.files import absolute, locate, read_file
from freshrank.stores.home import home_folder
from freshrank.stores.tables.table import Table, part_name
from freshrank.stores.tables.threads import in_order

FORMAT = 1  # raise it when the same source would convert differently
PART_ROWS = 1 << 19
_MANIFEST = "manifest.json"


def kept(settings: Settings, name: object, inputs: object, build: Callable[[str], Table]) -> Table:
    """The table called `name`, built by `build(folder)` unless it was from the same `inputs`."""
    slot, version, uri = digest(name), digest([FORMAT, inputs]), _slot_uri(settings, name)
    filesystem, path = locate(uri)
    with FileLock(home_folder(settings.home_path, "locks") / f"table-{slot}.lock"):
        folders = filesystem.get_file_info(fs.FileSelector(path, allow_not_found=True))
        for folder in folders:
            if folder.base_name.startswith(version):
                table = _load(filesystem, folder.path)
                if table and table.uri.startswith(uri):
                    return table
        for folder in folders:
            if not folder.is_file:
                filesystem.delete_dir(folder.path)
        fresh = f"{version}-{secrets.token_hex(4)}"
        filesystem.create_dir(f"{path}/{fresh}/parts")
        table = build(f"{uri}/{fresh}")
        with filesystem.open_output_stream(f"{path}/{fresh}/{_MANIFEST}") as manifest:
            manifest.write(msgspec.json.encode(table))
        return table


def discard(settings: Settings, name: object) -> None:
    filesystem, path = locate(_slot_uri(settings, name))
    filesystem.delete_dir(path)


def _slot_uri(settings: Settings, name: object) -> str:
    return f"{absolute(settings.work_uri)}/tables/{digest(name)}"


def _load(filesystem: fs.FileSystem, folder: str) -> Table | None:
    """None for a conversion that was cut short or has lost a part."""
    try:
        table = msgspec.json.decode(read_file(filesystem, f"{folder}/{_MANIFEST}"), type=Table)
        parts = filesystem.get_file_info(fs.FileSelector(f"{folder}/parts"))
    except (FileNotFoundError, msgspec.DecodeError):
        return None
    whole = {part.base_name for part in parts if part.size}
    return table if whole >= set(map(part_name, range(table.parts))) else None


def even_pieces(pieces: Iterable[pa.Table], schema: pa.Schema, size: int) -> Iterator[pa.Table]:
    """The same rows, `size` at a time. No rows at all make one empty piece."""
    waiting = schema.empty_table()
    for piece in pieces:
        waiting = pa.concat_tables([waiting, piece])
        while len(waiting) > size:
            yield waiting[:size]
            waiting = waiting[size:]
    yield waiting


def write_parts(
    uri: str, schema: pa.Schema, parts: Iterable[pa.Table], group_rows: int = PART_ROWS // 4
) -> int:
    """Writes a file for each of `parts`, and returns how many."""
    filesystem, path = locate(uri)
    text = [field.name for field in schema if pa.types.is_string(field.type)]
    write = partial(
        pq.write_table,
        filesystem=filesystem,
        row_group_size=group_rows,
        use_dictionary=[*text, "behavior"],
        write_statistics=["time"],
    )
    writes = (partial(write, rows, f"{path}/{part_name(n)}") for n, rows in enumerate(parts))
    return sum(1 for _ in in_order(writes))


def digest(value: object) -> str:
    return xxh3_64_hexdigest(msgspec.json.encode(value))
