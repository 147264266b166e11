"""JSON replies. An error has the form that it has on the responses topic."""

from collections.abc import Mapping
from http import HTTPStatus

import msgspec
from starlette.responses import Response as Reply

from freshrank.schemas.messages import Response
from freshrank.serving.metrics import ERRORS


def json_reply(body: object, status: int = 200, headers: Mapping[str, str] | None = None) -> Reply:
    headers = {"cache-control": "no-store", "x-content-type-options": "nosniff", **(headers or {})}
    return Reply(msgspec.json.encode(body), status, headers, "application/json")


def error_reply(status: int, problem: str, headers: Mapping[str, str] | None = None) -> Reply:
    ERRORS.labels("http", HTTPStatus(status).phrase.lower().replace(" ", "-")).inc()
    return json_reply(Response(v=1, id=None, user=None, items=[], error=problem), status, headers)
