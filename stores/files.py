"""Paths and URIs on local disk, HDFS or S3."""

from pathlib import Path

import pyarrow as pa
from pyarrow import fs

from freshrank.schemas.errors import UserError


def locate(uri: str) -> tuple[fs.FileSystem, str]:
    """The file system that holds `uri`, and the path within it."""
    if "://" not in uri:
        return fs.LocalFileSystem(), str(Path(uri).expanduser().absolute())
    try:
        filesystem, path = fs.FileSystem.from_uri(uri.replace("s3a://", "s3://", 1))
    except (OSError, pa.ArrowException) as error:
        raise UserError(f"Cannot reach the {uri.split(':')[0]} storage: {error}") from None
    return filesystem, path.rstrip("/")
