"""The sync client: the async one, on an event loop that all the caller's threads share."""

import asyncio
import functools
import os
import threading
import weakref
from collections.abc import Callable, Coroutine
from contextlib import closing
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from freshrank.schemas.settings.services import KafkaSettings
from freshrank.serving.client.calls import TIMEOUT, AsyncClient
from freshrank.serving.client.errors import RefusedError

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

# A fork waits for it, since the thread that held it would not be there to release it.
_lock = threading.Lock()
os.register_at_fork(
    before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
)


def _blocking(
    call: Callable[Concatenate[AsyncClient, Arguments], Coroutine[Any, Any, Result]],
) -> Callable[Concatenate["Client", Arguments], Result]:
    @functools.wraps(call)
    def wait(self: "Client", /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        with _lock:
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
        self._closed = False
        self._start()

    recommend = _blocking(AsyncClient.recommend)
    rerank = _blocking(AsyncClient.rerank)
    recommend_many = _blocking(AsyncClient.recommend_many)
    track = _blocking(AsyncClient.track)
    track_many = _blocking(AsyncClient.track_many)
    feedback = _blocking(AsyncClient.feedback)
    feedback_many = _blocking(AsyncClient.feedback_many)

    def close(self) -> None:
        """Lets other threads' calls finish first. A client that is dropped closes by itself."""
        with _lock:
            self._closed = True
        self._stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _start(self) -> None:
        self._inner, self._loop, self._process = self._open(), asyncio.new_event_loop(), os.getpid()
        thread = threading.Thread(None, _run, "freshrank", (self._loop, self._inner), daemon=True)
        thread.start()
        # It also keeps a parent's client from being collected in a child, which would unhook the
        # sockets that they share.
        self._stop = weakref.finalize(self, _stop, self._process, self._loop, thread, self._inner)
        self._stop.atexit = False  # the program's own exit handlers may still send


def _run(loop: asyncio.AbstractEventLoop, inner: AsyncClient) -> None:
    with closing(loop):
        loop.run_forever()
        if unfinished := asyncio.all_tasks(loop):
            loop.run_until_complete(asyncio.wait(unfinished))
        loop.run_until_complete(inner.close())


def _stop(
    process: int, loop: asyncio.AbstractEventLoop, thread: threading.Thread, _: AsyncClient
) -> None:
    if process == os.getpid():
        loop.call_soon_threadsafe(loop.stop)
        if thread is not threading.current_thread():  # the collector runs on any thread
            thread.join()
