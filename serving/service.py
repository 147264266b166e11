"""A serving worker, put together: the live model, experiments' arms, HTTP and the request topic."""

from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from functools import partial

from freshrank.schemas.settings import Settings
from freshrank.serving.arms import WAYS_IN, following_experiments
from freshrank.serving.console import console
from freshrank.serving.http.api import http_api
from freshrank.serving.http.server import listen, serving_http
from freshrank.serving.isolation import isolated
from freshrank.serving.metrics import counted
from freshrank.serving.worker import serve_topic
from freshrank.stores.models import LiveModel


def serve(
    settings: Settings,
    announce: Callable[[str], AbstractContextManager[object]],
    on_ready: Callable[[str], None],
    stopping: Callable[[], bool] = lambda: False,
) -> None:
    """Runs until it is interrupted or `stopping`. The callbacks are given HTTP's URL.

    `announce` is open while HTTP answers. `on_ready` is called once the topic is answered too.
    """
    own, live = settings.serve, LiveModel(settings)
    with ExitStack() as parts:
        listener = parts.enter_context(listen(own.host, own.port, "serve."))
        arms = parts.enter_context(following_experiments(settings, live))
        for_topic, for_http = (
            isolated(counted(partial(arms.answer, via), via), via) for via in WAYS_IN
        )
        more = parts.enter_context(console(settings, live))
        app = parts.enter_context(http_api(settings, live, for_http, more))
        url = parts.enter_context(serving_http(app, listener, keyed=bool(own.key)))
        parts.enter_context(announce(url))
        serve_topic(settings, for_topic, lambda: on_ready(url), stopping)
