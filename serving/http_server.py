"""Runs an ASGI application on a thread of its own, so that signals stay with the main thread."""

import os
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from freshrank.schemas.errors import UserError
from freshrank.serving.http_guard import Guard, is_loopback

_MAX_REQUEST_BYTES = 65_536
_GRACE_SECONDS = 3
# Longer than load balancers commonly keep an idle connection, so that they close it first.
_IDLE_SECONDS = 75


class _BoundedProtocol(HttpToolsProtocol):
    """httptools would gather a request's headers without end."""

    _unfinished = 0

    def data_received(self, data: bytes) -> None:
        self._unfinished += len(data)
        super().data_received(data)
        if self._unfinished > _MAX_REQUEST_BYTES and not self.transport.is_closing():
            self.send_400_response(f"The request is longer than {_MAX_REQUEST_BYTES:,} bytes.")

    def on_message_complete(self) -> None:
        self._unfinished = 0
        super().on_message_complete()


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
def serving_http(app: ASGIApp, listener: socket.socket, key: str = "") -> Iterator[str]:
    """Yields the URL for callers on this machine. Open requests may finish after the block."""
    host, port = listener.getsockname()[:2]
    config = uvicorn.Config(
        Guard(app, is_loopback(host), key),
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
