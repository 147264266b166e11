"""What a piece of work costs."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil


@contextmanager
def stopwatch() -> Iterator[dict[str, float]]:
    """Once the block ends, holds `cpu_seconds`, local Spark's included, and `wall_seconds`."""
    took: dict[str, float] = {}
    before, wall = _cpu_seconds(), time.monotonic()
    yield took
    # By process, since an idle Spark worker that ends meanwhile takes its past seconds with it.
    spent = sum(seconds - before.get(pid, 0) for pid, seconds in _cpu_seconds().items())
    took["cpu_seconds"] = round(spent, 2)
    took["wall_seconds"] = round(time.monotonic() - wall, 2)


def _cpu_seconds() -> dict[int, float]:
    this, seconds = psutil.Process(), {}
    for process in (this, *this.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            seconds[process.pid] = sum(process.cpu_times()[:2])
    return seconds
