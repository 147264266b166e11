"""Moves blocking work to one thread, where calls that arrive together share its fixed costs."""

import asyncio
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Sequence
from contextlib import suppress
from queue import SimpleQueue
from typing import Generic, TypeVar

from freshrank.serving.http.replies import HttpError

Job = TypeVar("Job")
Result = TypeVar("Result")
_Call = tuple[Sequence[Job], asyncio.Future[list[Result]]]
_MAX_WAITING = 5000
_MAX_WAIT_SECONDS = 2.0  # above the wait for Redis, after which fallbacks answer


class Batcher(Generic[Job, Result]):
    """A batch is whatever came in during the last one, so a lone call does not wait."""

    def __init__(
        self, work: Callable[[Sequence[Job]], list[Result]], max_batch: int, name: str
    ) -> None:
        self._work, self._max_batch, self._open = work, max_batch, 0
        self._since = OrderedDict[object, float]()  # when each open call came, oldest first
        self._arrived: list[_Call[Job, Result]] = []
        self._waiting = SimpleQueue[_Call[Job, Result]]()
        threading.Thread(None, self._run, name, daemon=True).start()

    def require_room(self) -> None:
        waited = time.monotonic() - next(iter(self._since.values())) if self._since else 0
        if self._open >= _MAX_WAITING or waited > _MAX_WAIT_SECONDS:
            raise HttpError(503, "Too many requests are waiting. Try again.")

    async def do(self, jobs: Sequence[Job]) -> list[Result]:
        self.require_room()
        promise: asyncio.Future[list[Result]] = asyncio.Future()
        if not self._arrived:
            promise.get_loop().call_soon(self._hand_over)
        self._arrived.append((jobs, promise))
        self._open += len(jobs)
        self._since[promise] = time.monotonic()
        try:
            return await promise
        finally:
            self._open -= len(jobs)
            del self._since[promise]

    def _hand_over(self) -> None:
        """Once for each turn of the loop, or the thread would start on its first call alone."""
        for call in self._arrived:
            self._waiting.put(call)
        self._arrived.clear()

    def _run(self) -> None:
        while True:
            batch = [self._waiting.get()]
            size = len(batch[0][0])
            while size < self._max_batch and not self._waiting.empty():
                batch.append(self._waiting.get())
                size += len(batch[-1][0])
            calls, promises = zip(*batch, strict=True)
            outcomes = self._outcomes(calls)
            with suppress(RuntimeError):  # the loop has closed: the process is ending
                promises[0].get_loop().call_soon_threadsafe(self._keep, promises, outcomes)

    def _outcomes(self, calls: Sequence[Sequence[Job]]) -> list[list[Result] | Exception]:
        try:
            results = iter(self._work([job for jobs in calls for job in jobs]))
            return [[next(results) for _ in jobs] for jobs in calls]
        except Exception as error:
            return [error] * len(calls)

    @staticmethod
    def _keep(
        promises: Sequence[asyncio.Future[list[Result]]], outcomes: list[list[Result] | Exception]
    ) -> None:
        for promise, outcome in zip(promises, outcomes, strict=True):
            if promise.cancelled():
                continue
            if isinstance(outcome, Exception):
                promise.set_exception(outcome)
            else:
                promise.set_result(outcome)
