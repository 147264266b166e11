"""Runs an ASGI application on a thread of its own, so that signals stay with the main thread."""

import os
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn
from starlette.types import ASGIApp

from freshrank.schemas.errors import UserError
from freshrank.serving.http.guard import SameOrigin, is_loopback
from freshrank.serving.http.protocol import IDLE_SECONDS, BoundedProtocol

_GRACE_SECONDS = 3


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
        http=BoundedProtocol,
        ws="none",
        lifespan="off",
        log_config=None,
        log_level="error",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=IDLE_SECONDS,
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
