"""The time, memory and disk that a step of work takes."""

import os
import threading
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

_MEMORY_SECONDS, _DISK_EVERY = 0.25, 20


@dataclass
class Usage:
    seconds: float = 0
    memory: int = 0  # the peak of the resident bytes, summed over processes
    disk: int = 0  # the peak of the bytes in the folder


def _disk(folder: Path) -> int:
    """Blocks rather than lengths, as Kafka's indexes are sparse."""
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(FileNotFoundError):
                total += Path(parent, name).lstat().st_blocks * 512
    return total


def _memory(ignored: Collection[int]) -> int:
    total = 0
    for child in psutil.Process().children():
        with suppress(psutil.Error):
            for process in () if child.pid in ignored else (child, *child.children(recursive=True)):
                with suppress(psutil.Error):
                    total += process.memory_info().rss
    return total


@contextmanager
def watching(folder: Path, ignored: Collection[int]) -> Iterator[Usage]:
    """Watches every process that descends from this one, but for the `ignored` children."""
    usage, over, start = Usage(), threading.Event(), time.perf_counter()

    def watch() -> None:
        looks = 0
        while not over.wait(_MEMORY_SECONDS):
            usage.memory, looks = max(usage.memory, _memory(ignored)), looks + 1
            if looks % _DISK_EVERY == 0:
                usage.disk = max(usage.disk, _disk(folder))

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield usage
    finally:
        usage.seconds = time.perf_counter() - start
        over.set()
        watcher.join()
    usage.disk = max(usage.disk, _disk(folder))
