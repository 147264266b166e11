"""The HTTP endpoints of `serve`."""

import secrets
import time
from urllib.parse import parse_qsl

import msgspec
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request as Call
from starlette.responses import PlainTextResponse
from starlette.responses import Response as Reply
from starlette.routing import Route

from freshrank.core.ids import id_key
from freshrank.schemas.messages import Request
from freshrank.schemas.settings.serve import ServeSettings
from freshrank.serving import metrics
from freshrank.serving.http_batches import Batcher
from freshrank.serving.http_openapi import ENDPOINTS, PARAMETERS, openapi
from freshrank.serving.http_replies import error_reply, json_reply
from freshrank.stores.models import LiveModel


def http_api(settings: ServeSettings, answer: metrics.Answer, live: LiveModel) -> Starlette:
    """`answer` is called from one thread, and must be HTTP's alone."""
    batcher = Batcher(metrics.counted(answer, "http"), settings.max_batch)

    async def recommend(call: Call) -> Reply:
        started = time.perf_counter()
        reply = json_reply(await batcher.ask(_read_query(call.scope["query_string"])))
        metrics.HTTP_SECONDS.observe(time.perf_counter() - started)
        return reply

    async def healthz(_: Call) -> Reply:
        return PlainTextResponse("ok\n")

    async def readyz(_: Call) -> Reply:
        # Neither Redis nor Kafka counts: their outage would take every worker out at once.
        batcher.require_room()
        return PlainTextResponse("ready\n")

    async def scrape(_: Call) -> Reply:
        text = metrics.exposition(live.current().version)
        return Reply(text, media_type=CONTENT_TYPE_PLAIN_0_0_4)

    async def describe(_: Call) -> Reply:
        return json_reply(openapi(needs_key=bool(settings.key)))

    async def index(_: Call) -> Reply:
        lines = [f"GET {path:<16}{summary}\n" for path, summary in ENDPOINTS.items()]
        return PlainTextResponse("".join(["freshrank\n\n", *lines]))

    routes = [
        Route("/v1/recommend", recommend),
        Route("/healthz", healthz),
        Route("/readyz", readyz),
        Route("/metrics", scrape),
        Route("/openapi.json", describe),
        Route("/", index),
    ]
    app = Starlette(routes=routes, exception_handlers={HTTPException: _explain})
    app.router.redirect_slashes = False
    return app


async def _explain(_: Call, error: Exception) -> Reply:
    assert isinstance(error, HTTPException)
    plainer = {404: "There is no such endpoint. `/` lists them.", 405: "Use GET."}
    problem = plainer.get(error.status_code, error.detail)
    return error_reply(error.status_code, problem, error.headers)


def _read_query(query: bytes) -> Request:
    fields: dict[str, str | int] = {}
    try:
        # A parameter with no value is as good as absent.
        for name, text in parse_qsl(query.decode(), errors="strict"):
            if name not in PARAMETERS:
                raise ValueError(f"`{name[:40]}` is not one of {', '.join(PARAMETERS)}")
            if name in fields:
                raise ValueError(f"`{name}` is given twice")
            # Text that is written as an integer is that integer.
            fields[name] = number if (number := id_key(text)) >= 0 else text
        return msgspec.convert(fields | {"id": secrets.token_hex(16)}, Request, strict=False)
    except UnicodeDecodeError:
        problem = "the query is not UTF-8"
    except (ValueError, msgspec.ValidationError) as error:
        problem = str(error).replace("`$.", "`")
    raise HTTPException(400, f"Bad request: {problem}. Ask as in /v1/recommend?user=42&n=10")
