"""Runs an ASGI application on a thread of its own, so that signals stay with the main thread."""

import asyncio
import os
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from freshrank.schemas.calls import MAX_BODY_BYTES
from freshrank.schemas.errors import UserError
from freshrank.serving.http.guard import SameOrigin, is_loopback
from freshrank.serving.http.replies import HttpError

_MAX_HEAD_BYTES = 65_536
# A body that was refused is still read up to this size, so that its sender gets to see why.
_MAX_REST_BYTES = 64 * MAX_BODY_BYTES
_ARRIVAL_SECONDS = 10
_GRACE_SECONDS = 3
# Longer than load balancers commonly keep an idle connection, so that they close it first.
_IDLE_SECONDS = 75


class _OneWrite:
    """Sends a reply's head with its body. uvicorn would spend a system call on each."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport, self.close = transport, transport.close
        self._head: bytes | None = None

    def write(self, data: bytes) -> None:
        if self._head is None:
            self._head = data
        else:
            self._transport.write(self._head + data)
            self._head = b""


class _BoundedProtocol(HttpToolsProtocol):
    """uvicorn would wait for a request for ever, and gather its headers without end."""

    _bytes, _in_body, _arriving = 0, False, True
    _clock: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.timeout_keep_alive_task = self.loop.call_later(_IDLE_SECONDS, transport.close)

    def data_received(self, data: bytes) -> None:
        self._bytes, self._arriving = self._bytes + len(data), True
        super().data_received(data)
        if not self._arriving:
            return
        if self._in_body and self._bytes > _MAX_REST_BYTES:
            self.transport.close()
        elif not self._in_body and self._bytes > _MAX_HEAD_BYTES:
            self._hang_up(431, f"The URL and headers are longer than {_MAX_HEAD_BYTES:,} bytes.")
        elif not self._clock:
            problem = f"The request took more than {_ARRIVAL_SECONDS} s to arrive."
            self._clock = self.loop.call_later(_ARRIVAL_SECONDS, self._hang_up, 408, problem)

    def on_message_begin(self) -> None:
        self._arriving = True
        super().on_message_begin()

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self._in_body:  # else it is a trailer, which nothing reads
            super().on_header(name, value)

    def on_headers_complete(self) -> None:
        self._in_body = True
        super().on_headers_complete()
        if not self.expect_100_continue and self.scope["method"] != "HEAD":
            self.cycle.transport = _OneWrite(self.transport)  # type: ignore[assignment]

    def on_message_complete(self) -> None:
        self._bytes, self._in_body, self._arriving = 0, False, False
        if self._clock:
            self._clock.cancel()
            self._clock = None
        if self.cycle.response_complete:  # it was refused early, and its body stopped this timer
            self.timeout_keep_alive_task = self.timeout_keep_alive_task or self.loop.call_later(
                _IDLE_SECONDS, self.transport.close
            )
        super().on_message_complete()

    def send_400_response(self, msg: str) -> None:
        self._hang_up(400, "The request is not valid HTTP.")

    def _hang_up(self, status: int, problem: str) -> None:
        if not (self.transport.is_closing() or (self._in_body and self._answered())):
            reply = HttpError(status, problem, ((b"connection", b"close"),)).reply()
            head = b"".join(b"%s: %s\r\n" % header for header in reply.all_headers())
            self.transport.write(STATUS_LINE[status] + head + b"\r\n" + reply.body)
        self.transport.close()

    def _answered(self) -> bool:
        return bool(self.cycle and self.cycle.scope is self.scope and self.cycle.response_started)


def listen(host: str, port: int, settings_prefix: str) -> socket.socket:
    """`settings_prefix` is what stands before `host` and `port` in the settings' names."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "no such host"
        raise UserError(
            f"Cannot listen on port {port} of {host} ({cause}). "
            f"Set `{settings_prefix}port` to a free port, and check `{settings_prefix}host`."
        ) from None


@contextmanager
def serving_http(app: ASGIApp, listener: socket.socket, keyed: bool = False) -> Iterator[str]:
    """Yields the URL for callers on this machine. Open requests may finish after the block.

    A `keyed` app keeps rebound pages out by itself, so a proxy may call it by any name.
    """
    host, port = listener.getsockname()[:2]
    config = uvicorn.Config(
        SameOrigin(app, checks_host=is_loopback(host) and not keyed),
        loop="uvloop",
        http=_BoundedProtocol,
        ws="none",
        lifespan="off",
        log_config=None,
        log_level="error",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=_IDLE_SECONDS,
        timeout_graceful_shutdown=_GRACE_SECONDS,
    )
    server = uvicorn.Server(config)
    thread = threading.Thread(None, server.run, "http", ([listener],), daemon=True)
    thread.start()
    try:
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
        yield f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    finally:
        server.should_exit = True
        thread.join(_GRACE_SECONDS + 1)
