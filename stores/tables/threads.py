"""Work on several cores with bounded memory. Arrow and the kernels let go of the GIL."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import pyarrow as pa

Result = TypeVar("Result")


def in_order(jobs: Iterable[Callable[[], Result]], threads: int = 8) -> Iterator[Result]:
    """Each job's result. Unlike `Executor.map`, it takes jobs only as results are used."""
    workers = min(pa.cpu_count(), threads)
    running: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(workers) as pool:
        for job in jobs:
            running.append(pool.submit(job))
            if len(running) > workers:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
