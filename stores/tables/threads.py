"""Work on several cores with bounded memory. Arrow and the kernels let go of the GIL."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import pyarrow as pa

Result = TypeVar("Result")


def in_order(jobs: Iterable[Callable[[], Result]]) -> Iterator[Result]:
    """Each job's result. Unlike `Executor.map`, it takes jobs only as results are used."""
    workers = min(pa.cpu_count(), 8)
    running: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(workers) as pool:
        for job in jobs:
            running.append(pool.submit(job))
            if len(running) > workers:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()


def one_ahead(pieces: Iterator[pa.Table]) -> Iterator[pa.Table]:
    """The same pieces. Each is made on another thread, while the one before it is used."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, pieces, None)
        while (piece := coming.result()) is not None:
            coming = pool.submit(next, pieces, None)
            yield piece
