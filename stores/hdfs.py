"""HDFS as an Arrow file system.

Arrow's own needs a Hadoop installation on every machine, and starts a JVM in every process.
"""

import functools
import os
from collections.abc import Callable
from typing import Any

from hdfs_native.fsspec import HdfsFileSystem
from pyarrow import fs


class _WithOsErrors:
    """A client whose refusals, such as of a permission, are OSErrors as any other storage's are."""

    def __init__(self, client: Any) -> None:
        self._client = client

    def __getattr__(self, name: str) -> Callable[..., Any]:
        def call(*args: Any, **options: Any) -> Any:
            try:
                return getattr(self._client, name)(*args, **options)
            except RuntimeError as error:
                raise OSError(str(error).partition("\n")[0]) from None

        return call


class _Hdfs(HdfsFileSystem):
    """Gives files' times and moves over a file, as Arrow expects."""

    # fsspec empties its cache in a forked child, where dropping a client waits for ever.
    cachable = False

    def __init__(self, address: str) -> None:
        super().__init__(address)
        self.client: Any = _WithOsErrors(self.client)

    def _convert_file_status(self, file_status: Any) -> dict[str, Any]:
        seconds = file_status.modification_time / 1000
        return {**super()._convert_file_status(file_status), "mtime": seconds}

    def mv(self, path1: str, path2: str, **_: Any) -> None:
        super().mv(path1, path2, overwrite=True)


@functools.cache
def _filesystem(address: str, process: int) -> fs.FileSystem:
    """One for each process, because a client's threads do not survive a fork."""
    return fs.PyFileSystem(fs.FSSpecHandler(_Hdfs(address)))


def open_hdfs(uri: str) -> tuple[fs.FileSystem, str]:
    address, _, path = uri.removeprefix("hdfs://").partition("/")
    return _filesystem(address, os.getpid()), f"/{path}"
