"""/metrics and /healthz for the long-running commands that have no HTTP of their own."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from freshrank.deploy.processes import Processes
from freshrank.schemas.settings import Settings
from freshrank.serving.http.server import listen, serving_http


@contextmanager
def exposing_metrics(
    settings: Settings, part: Literal["stream", "replay"], port: int | None = None
) -> Iterator[str]:
    """Serves all of this process's metrics, and yields their URL, which `status` shows too.

    Without a `port`, it takes the stream's. Port 0 is a free one.
    """
    port = settings.stream.metrics_port if port is None else port
    app = Starlette(routes=[Route("/healthz", _healthz), Route("/metrics", _scrape)])
    with (
        listen(settings.stream.metrics_host, port, "stream.metrics_") as listener,
        serving_http(app, listener) as url,
        Processes(settings.home_path).announce(f"{part}_metrics", f"{url}/metrics"),
    ):
        yield f"{url}/metrics"


async def _healthz(_: Request) -> Response:
    # These commands outlast outages by themselves, and exit when they cannot.
    return PlainTextResponse("ok\n")


async def _scrape(_: Request) -> Response:
    return Response(generate_latest(), media_type=CONTENT_TYPE_PLAIN_0_0_4)
