"""Files through which Spark's tasks hand their work on."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa
import pyarrow.parquet as pq

from freshrank.schemas.settings import Settings
from freshrank.stores.files import absolute, locate, storage_errors
from freshrank.stores.home import home_folder


@contextmanager
def scratch_folder(settings: Settings) -> Iterator[str]:
    """A new folder that every executor can reach, removed when the block ends."""
    if not settings.data.work_dir:
        home_folder(settings.home_path, "work")
    uri = f"{absolute(settings.work_uri)}/scratch/{secrets.token_hex(8)}"
    filesystem, path = locate(uri)
    with storage_errors(uri):
        filesystem.create_dir(path)
    try:
        yield uri
    finally:
        filesystem.delete_dir(path)


def new_file(folder: str) -> str:
    """A name for each attempt, so that a task which runs twice cannot spoil a file in use."""
    return f"{folder}/{secrets.token_hex(8)}"


def write_parquet(rows: pa.Table, folder: str) -> str:
    filesystem, path = locate(uri := new_file(folder))
    pq.write_table(rows, path, filesystem=filesystem, write_statistics=False)
    return uri
