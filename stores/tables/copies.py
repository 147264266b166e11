"""Converted copies of an archive. Each lasts only for its process, as no erasure reaches it."""

import atexit
import secrets
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout
from msgspec.structs import replace
from pyarrow import fs

from freshrank.schemas.settings import Settings
from freshrank.stores.files import absolute, locate
from freshrank.stores.home import home_folder


def with_own_work_dir(settings: Settings) -> Settings:
    """Settings whose conversions are deleted when this process ends."""
    delete_abandoned_copies(settings)
    name = secrets.token_hex(8)
    uri, lock = f"{_root(settings)}/{name}", _lock(settings, name)
    filesystem, path = locate(uri)
    lock.acquire()
    atexit.register(_delete, filesystem, path, lock)
    return replace(settings, data=replace(settings.data, work_dir=uri))


def delete_abandoned_copies(settings: Settings) -> None:
    """Those that a killed process of this home left, with its lock file. Others may be in use."""
    filesystem, path = locate(_root(settings))
    for copy in filesystem.get_file_info(fs.FileSelector(path, allow_not_found=True)):
        if Path((lock := _lock(settings, copy.base_name)).lock_file).exists():
            with suppress(Timeout), lock:
                _delete(filesystem, copy.path, lock)


def _delete(filesystem: fs.FileSystem, path: str, lock: FileLock) -> None:
    if filesystem.get_file_info(path).type == fs.FileType.Directory:
        filesystem.delete_dir(path)
    Path(lock.lock_file).unlink(missing_ok=True)


def _root(settings: Settings) -> str:
    return f"{absolute(settings.work_uri)}/archived"


def _lock(settings: Settings, name: str) -> FileLock:
    file = home_folder(settings.home_path, "locks") / f"copy-{name}.lock"
    return FileLock(file, timeout=0, thread_local=False)
