"""One connection: uvicorn's protocol, with limits on how long and how slow a request may be."""

import asyncio

import httptools
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from freshrank.schemas.calls import MAX_BODY_BYTES
from freshrank.serving.http.replies import HttpError

_MAX_HEAD_BYTES = 65_536
# A body that was refused is still read up to this size, so that its sender gets to see why.
_MAX_REST_BYTES = 64 * MAX_BODY_BYTES
_ARRIVAL_SECONDS = 10
# Longer than load balancers commonly keep an idle connection, so that they close it first.
IDLE_SECONDS = 75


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


class BoundedProtocol(HttpToolsProtocol):
    """uvicorn would wait for a request for ever, and gather its headers without end."""

    _bytes, _in_body, _arriving = 0, False, True
    _clock: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.timeout_keep_alive_task = self.loop.call_later(IDLE_SECONDS, transport.close)

    def data_received(self, data: bytes) -> None:
        self._bytes, self._arriving = self._bytes + len(data), True
        self._unset_keepalive_if_required()
        self._parse(data)
        if not self._arriving:
            return
        if self._in_body and self._bytes > _MAX_REST_BYTES:
            self.transport.close()
        elif not self._in_body and self._bytes > _MAX_HEAD_BYTES:
            self._hang_up(431, f"The URL and headers are longer than {_MAX_HEAD_BYTES:,} bytes.")
        elif not self._clock:
            problem = f"The request took more than {_ARRIVAL_SECONDS} s to arrive."
            self._clock = self.loop.call_later(_ARRIVAL_SECONDS, self._hang_up, 408, problem)

    def _parse(self, data: bytes) -> None:
        """Java's client offers HTTP/2 unasked. The parser then skips the body, so start anew."""
        while data:
            try:
                self.parser.feed_data(data)
                return
            except httptools.HttpParserUpgrade as offer:
                kept = [b"%s: %s" % header for header in self.headers if header[0] != b"upgrade"]
                if len(kept) == len(self.headers):  # CONNECT
                    return self._hang_up(400, "This is no proxy.")
                start = b"%s %s HTTP/1.1" % (self.parser.get_method(), self.url)
                data = b"\r\n".join([start, *kept, b"", data[offer.args[0] :]])
                self.parser = httptools.HttpRequestParser(self)
            except httptools.HttpParserError:
                return self._hang_up(400, "The request is not valid HTTP.")

    def on_message_begin(self) -> None:
        self._arriving = True
        super().on_message_begin()

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self._in_body:  # else it is a trailer, which nothing reads
            super().on_header(name, value)

    def on_headers_complete(self) -> None:
        if self.parser.should_upgrade():
            return
        self._in_body = True
        super().on_headers_complete()
        if not self.expect_100_continue and self.scope["method"] != "HEAD":
            self.cycle.transport = _OneWrite(self.transport)  # type: ignore[assignment]

    def on_message_complete(self) -> None:
        if self.parser.should_upgrade():
            return
        self._bytes, self._in_body, self._arriving = 0, False, False
        if self._clock:
            self._clock.cancel()
            self._clock = None
        if self.cycle.response_complete:  # it was refused early, and its body stopped this timer
            self.timeout_keep_alive_task = self.timeout_keep_alive_task or self.loop.call_later(
                IDLE_SECONDS, self.transport.close
            )
        super().on_message_complete()

    def _hang_up(self, status: int, problem: str) -> None:
        if not (self.transport.is_closing() or (self._in_body and self._answered())):
            reply = HttpError(status, problem, ((b"connection", b"close"),)).reply()
            head = b"".join(b"%s: %s\r\n" % header for header in reply.all_headers())
            self.transport.write(STATUS_LINE[status] + head + b"\r\n" + reply.body)
        self.transport.close()

    def _answered(self) -> bool:
        return bool(self.cycle and self.cycle.scope is self.scope and self.cycle.response_started)
