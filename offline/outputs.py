"""Files that a command writes for its user. Each appears whole or not at all."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import pyarrow as pa
from pyarrow import fs

from freshrank.schemas.errors import UserError
from freshrank.stores.files import locate, storage_errors


def _draft(path: str) -> str:
    folder, _, name = path.rpartition("/")
    return f"{folder}/.{secrets.token_hex(4)}-{name}"


def check_writable(uri: str) -> None:
    """Finds a mistake in the name now, rather than after the work."""
    filesystem, path = locate(uri)
    try:
        if filesystem.get_file_info(path).type == fs.FileType.Directory:
            raise UserError(f"{uri} is a folder. Give the name of a file.")
        filesystem.open_output_stream(draft := _draft(path)).close()
        filesystem.delete_file(draft)
    except OSError:
        raise UserError(
            f"Cannot write {uri}. Check that its folder exists and allows it."
        ) from None


@contextmanager
def replacing(uri: str) -> Iterator[pa.NativeFile]:
    """A name that ends in .gz, .zst or the like gives a compressed file."""
    filesystem, path = locate(uri)
    draft = _draft(path)
    try:
        with storage_errors(uri):
            with filesystem.open_output_stream(draft) as output:
                yield output
            filesystem.move(draft, path)
    finally:
        with suppress(OSError):
            filesystem.delete_file(draft)
