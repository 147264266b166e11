"""The ASGI application: finds a call's endpoint, checks its key, and bounds what is under way."""

import inspect
import logging
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, NamedTuple

import anyio
import msgspec
from kafka.errors import KafkaError
from starlette.types import Receive, Scope, Send

from freshrank.schemas.errors import UserError
from freshrank.serving.http.endpoints import Endpoint
from freshrank.serving.http.guard import ApiKeys
from freshrank.serving.http.reading import (
    Reader,
    body_reader,
    body_size,
    query_reader,
    receive_body,
)
from freshrank.serving.http.replies import HttpError, Reply
from freshrank.stores.kafka import KafkaUnavailableError
from freshrank.stores.redis_client import REDIS_ERRORS, RedisUnavailableError

log = logging.getLogger(__name__)

_MAX_HELD_BYTES = 64_000_000
_THREADS, _MAX_THREADED = 4, 64  # for each endpoint, so that one outage does not starve the rest


class _Route(NamedTuple):
    endpoint: Endpoint
    read: Reader | None
    handle: Callable[..., Awaitable[Any]]


class App:
    def __init__(self, endpoints: Iterable[Endpoint], keys: ApiKeys) -> None:
        self._keys, self._held_bytes = keys, 0
        self._routes: dict[str, dict[str, _Route]] = {}
        for it in endpoints:
            reader = body_reader if it.method == "POST" else query_reader
            handle = (
                it.handler if inspect.iscoroutinefunction(it.handler) else _threaded(it.handler)
            )
            route = _Route(it, it.takes and reader(it.takes), handle)
            self._routes.setdefault(it.path, {})[it.method] = route

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            result = await self._answer(scope, receive)
            reply = result if type(result) is Reply else Reply(msgspec.json.encode(result))
        except Exception as error:
            reply = _explain(error, scope).reply()
        await reply.send(send)

    async def _answer(self, scope: Scope, receive: Receive) -> Any:
        (endpoint, read, handle), headers = self._route(scope), dict(scope["headers"])
        self._keys.check(endpoint.access, headers)
        if not read:
            return await handle()
        if endpoint.method != "POST":
            return await handle(read(scope["query_string"]))
        size = body_size(headers)
        if self._held_bytes + size > _MAX_HELD_BYTES:
            raise HttpError(503, "Too many bodies are under way. Try again.")
        self._held_bytes += size
        try:
            body = await receive_body(receive)
            self._held_bytes, size = self._held_bytes - size + len(body), len(body)
            return await (handle(read(body), body) if endpoint.verbatim else handle(read(body)))
        finally:
            self._held_bytes -= size

    def _route(self, scope: Scope) -> _Route:
        if not (methods := self._routes.get(scope["path"])):
            raise HttpError(404, "There is no such endpoint. /openapi.json lists them.")
        if route := methods.get("GET" if scope["method"] == "HEAD" else scope["method"]):
            return route
        allowed = ((b"allow", ", ".join(methods).encode()),)
        raise HttpError(405, f"Use {' or '.join(methods)}.", allowed)


def _threaded(handler: Callable[..., Any]) -> Callable[..., Awaitable[Any]]:
    threads, under_way = anyio.CapacityLimiter(_THREADS), 0

    async def handle(*arguments: Any) -> Any:
        nonlocal under_way
        if under_way >= _MAX_THREADED:
            raise HttpError(429, "Too many calls of this endpoint are waiting. Try again.")
        under_way += 1
        try:
            return await anyio.to_thread.run_sync(handler, *arguments, limiter=threads)
        finally:
            under_way -= 1

    return handle


def _explain(error: Exception, scope: Scope) -> HttpError:
    if isinstance(error, HttpError):
        return error
    if isinstance(error, (KafkaUnavailableError, RedisUnavailableError)):
        return HttpError(503, str(error))
    if isinstance(error, (KafkaError, *REDIS_ERRORS)):
        store = "Kafka" if isinstance(error, KafkaError) else "Redis"
        return HttpError(503, f"{store} failed ({error}). Check that it runs, and try again.")
    if isinstance(error, UserError):
        return HttpError(422, str(error))
    log.error("Could not answer %s %s.", scope["method"], scope["path"], exc_info=error)
    return HttpError(500, "The call failed. The worker's log has the cause.")
