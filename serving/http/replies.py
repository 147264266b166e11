"""What goes back to a caller."""

from http import HTTPStatus
from typing import NamedTuple

import msgspec
from starlette.types import Send

from freshrank.schemas.calls import Problem
from freshrank.serving.metrics import ERRORS

Headers = tuple[tuple[bytes, bytes], ...]
JSON = "application/json"
_ALWAYS = ((b"cache-control", b"no-store"), (b"x-content-type-options", b"nosniff"))
_FOR_STATUS: dict[int, Headers] = {
    401: ((b"www-authenticate", b"Bearer"),),
    429: ((b"retry-after", b"1"),),
    503: ((b"retry-after", b"1"),),
}
_REASONS = {413: "too-large", 422: "bad-request", 429: "overloaded"}


class Reply(NamedTuple):
    body: bytes
    media_type: str = JSON
    status: int = 200
    headers: Headers = ()

    def all_headers(self) -> Headers:
        return (
            (b"content-type", self.media_type.encode()),
            (b"content-length", b"%d" % len(self.body)),
            *_ALWAYS,
            *self.headers,
        )

    async def send(self, send: Send) -> None:
        start = {"type": "http.response.start", "status": self.status}
        await send(start | {"headers": self.all_headers()})
        await send({"type": "http.response.body", "body": self.body})


class HttpError(Exception):
    """Ends a call with this status. `problem` names the cause and the cure."""

    def __init__(
        self, status: int, problem: str, headers: Headers = (), *, is_counted: bool = False
    ) -> None:
        super().__init__(problem)
        self._is_counted = is_counted
        self.status, self._headers = status, headers + _FOR_STATUS.get(status, ())

    def reply(self) -> Reply:
        if not self._is_counted:
            reason = _REASONS.get(self.status) or HTTPStatus(self.status).phrase
            ERRORS.labels("http", reason.lower().replace(" ", "-")).inc()
        return Reply(msgspec.json.encode(Problem(str(self))), JSON, self.status, self._headers)
