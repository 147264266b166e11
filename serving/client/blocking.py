"""The sync client: the async one, on an event loop that all the caller's threads share."""

import asyncio
import functools
import os
import threading
from collections.abc import Callable, Coroutine
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from freshrank.schemas.settings.services import KafkaSettings
from freshrank.serving.client.calls import TIMEOUT, AsyncClient
from freshrank.serving.client.errors import RefusedError

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def _blocking(
    call: Callable[Concatenate[AsyncClient, Arguments], Coroutine[Any, Any, Result]],
) -> Callable[Concatenate["Client", Arguments], Result]:
    @functools.wraps(call)
    def wait(self: "Client", /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        with self._lock:
            if self._closed:
                raise RefusedError("The client is closed.")
            if self._process != os.getpid():  # a fork takes no threads along
                self._start()
            outcome = asyncio.run_coroutine_threadsafe(
                call(self._inner, *args, **kwargs), self._loop
            )
        try:
            return outcome.result()
        finally:
            outcome.cancel()  # after Ctrl-C, `close` need not wait for it

    return wait


class Client:
    """`target` is a worker's URL, or where Kafka is. Threads may share one client."""

    def __init__(
        self, target: str | KafkaSettings, *, api_key: str = "", timeout: float = TIMEOUT
    ) -> None:
        self._open = functools.partial(AsyncClient, target, api_key=api_key, timeout=timeout)
        self._lock, self._closed = threading.Lock(), False
        self._inherited: list[object] = []
        self._start()

    recommend = _blocking(AsyncClient.recommend)
    rerank = _blocking(AsyncClient.rerank)
    recommend_many = _blocking(AsyncClient.recommend_many)
    track = _blocking(AsyncClient.track)
    track_many = _blocking(AsyncClient.track_many)
    feedback = _blocking(AsyncClient.feedback)
    feedback_many = _blocking(AsyncClient.feedback_many)

    def close(self) -> None:
        """Lets other threads' calls finish first."""
        with self._lock:
            was_closed, self._closed = self._closed, True
        if not was_closed and self._process == os.getpid():
            asyncio.run_coroutine_threadsafe(self._finish(), self._loop).result()
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _start(self) -> None:
        self._inner, self._loop, self._process = self._open(), asyncio.new_event_loop(), os.getpid()
        # Were a child to collect its parent's, that would unhook the sockets which they share.
        self._inherited += [self._inner, self._loop]
        self._thread = threading.Thread(None, self._loop.run_forever, "freshrank", daemon=True)
        self._thread.start()

    async def _finish(self) -> None:
        if others := asyncio.all_tasks() - {asyncio.current_task()}:
            await asyncio.wait(others)
        await self._inner.close()
