"""What a piece of work costs."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil


@contextmanager
def stopwatch() -> Iterator[dict[str, float]]:
    """Once the block ends, holds `cpu_seconds`, local Spark's included, and `wall_seconds`."""
    took: dict[str, float] = {}
    cpu, wall = _cpu_seconds(), time.monotonic()
    yield took
    took["cpu_seconds"] = round(_cpu_seconds() - cpu, 1)
    took["wall_seconds"] = round(time.monotonic() - wall, 1)


def _cpu_seconds() -> float:
    this, total = psutil.Process(), 0.0
    for process in (this, *this.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:4])  # its own, and that of children that have ended
    return total
