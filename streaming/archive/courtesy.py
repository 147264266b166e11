"""Beside the stream, the archive gets the processor mostly when the stream does not want it."""

import os
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Items = TypeVar("Items")
Result = TypeVar("Result")
_NICENESS = 10


def give_way() -> None:
    """For the rest of this thread's life. Elsewhere than on Linux it would slow the process."""
    if sys.platform == "linux":
        os.nice(_NICENESS)


def as_courteous(work: Callable[[Items], Iterator[Result]]) -> Callable[[Items], Iterator[Result]]:
    """A task that gives way if this thread does."""

    def task(items: Items) -> Iterator[Result]:
        # On a thread of its own, because Spark's worker goes on to the stream's tasks.
        with ThreadPoolExecutor(1, initializer=give_way) as thread:
            return iter(thread.submit(lambda: list(work(items))).result())

    return task if os.nice(0) >= _NICENESS else work
