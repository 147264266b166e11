"""Paths and URIs on local disk, HDFS or S3."""

import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
from pyarrow import fs

from freshrank.schemas.errors import UserError


def locate(uri: str) -> tuple[fs.FileSystem, str]:
    """The file system that holds `uri`, and the path within it."""
    if "://" not in uri:
        return fs.LocalFileSystem(), str(Path(uri).expanduser().absolute())
    try:
        if uri.startswith("hdfs://"):
            from freshrank.stores.hdfs import open_hdfs

            filesystem, path = open_hdfs(uri)
        else:
            filesystem, path = fs.FileSystem.from_uri(uri.replace("s3a://", "s3://", 1))
    except (OSError, pa.ArrowException) as error:
        raise UserError(f"Cannot reach the {uri.split(':')[0]} storage: {error}") from None
    return filesystem, path.rstrip("/")


def absolute(uri: str) -> str:
    """One spelling for a path or URI, whatever the current folder."""
    if "://" in uri:
        return uri.rstrip("/")
    path = Path(uri).expanduser().absolute()
    # A link keeps its own name, which may tell the table and the format.
    return str(path.parent.resolve() / path.name if path.is_file() else path.resolve())


def without_login(uri: str) -> str:
    """For messages."""
    return re.sub(r"(?<=://).*@", "", uri)


def read_file(files: fs.FileSystem, path: str) -> bytes:
    with files.open_input_stream(path) as file:
        return bytes(file.read())


def replace_file(files: fs.FileSystem, path: str, content: bytes) -> None:
    """A reader sees the old content or the new, and never a part."""
    draft = f"{path.rpartition('/')[0]}/.draft-{secrets.token_hex(8)}"
    with files.open_output_stream(draft) as file:
        file.write(content)
    files.move(draft, path)


@contextmanager
def storage_errors(uri: str) -> Iterator[None]:
    """Turns a full disk, a refused permission or a dead store into a plain message."""
    try:
        yield
    except OSError as error:
        raise UserError(f"Storage failed while working on {uri}: {error}") from None
