"""Ranks HTTP's requests on one thread, so that the event loop never waits for Redis."""

import asyncio
import logging
import threading
from contextlib import suppress
from queue import SimpleQueue

from starlette.exceptions import HTTPException

from freshrank.schemas.messages import Request, Response
from freshrank.serving.metrics import Answer

log = logging.getLogger(__name__)

_MAX_WAITING = 5000
_Promise = asyncio.Future[Response | None]  # None if ranking failed


class Batcher:
    """A batch is whatever came in during the last one, so a lone request does not wait."""

    def __init__(self, answer: Answer, max_batch: int) -> None:
        self._answer, self._max_batch = answer, max_batch
        self._waiting: SimpleQueue[tuple[Request, _Promise]] = SimpleQueue()
        threading.Thread(None, self._work, "http-ranker", daemon=True).start()

    def require_room(self) -> None:
        if self._waiting.qsize() >= _MAX_WAITING:
            raise HTTPException(503, "Too many requests are waiting.", {"retry-after": "1"})

    async def ask(self, request: Request) -> Response:
        self.require_room()
        promise: _Promise = asyncio.get_running_loop().create_future()
        self._waiting.put((request, promise))
        if (response := await promise) is None:
            raise HTTPException(500, "Ranking failed. The worker's log has the cause.")
        return response

    def _work(self) -> None:
        while True:
            batch = [self._waiting.get()]
            while len(batch) < self._max_batch and not self._waiting.empty():
                batch.append(self._waiting.get())
            requests, promises = zip(*batch, strict=True)
            responses: list[Response | None]
            try:
                responses = [*self._answer(requests)]
            except Exception:
                log.exception("Could not answer %d HTTP requests.", len(batch))
                responses = [None] * len(batch)
            with suppress(RuntimeError):  # the loop has closed: the process is ending
                promises[0].get_loop().call_soon_threadsafe(_keep, promises, responses)


def _keep(promises: tuple[_Promise, ...], responses: list[Response | None]) -> None:
    for promise, response in zip(promises, responses, strict=True):
        if not promise.cancelled():
            promise.set_result(response)
