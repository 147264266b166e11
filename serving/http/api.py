"""All of a worker's endpoints, as one application."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager

import msgspec
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from freshrank.schemas.asyncapi import asyncapi
from freshrank.schemas.settings import Settings
from freshrank.serving import metrics
from freshrank.serving.http.admin import change_endpoints, user_endpoints
from freshrank.serving.http.app import App
from freshrank.serving.http.asking import asking_endpoints
from freshrank.serving.http.batches import Batcher
from freshrank.serving.http.endpoints import Endpoint, fixed
from freshrank.serving.http.guard import ApiKeys
from freshrank.serving.http.intake import intake_endpoints
from freshrank.serving.http.openapi import openapi
from freshrank.serving.http.replies import Reply
from freshrank.serving.publisher import Publisher
from freshrank.stores.models import LiveModel

_DELIVERY_SECONDS = 5
_TEXT = "text/plain; charset=utf-8"


@contextmanager
def http_api(
    settings: Settings, live: LiveModel, answer: metrics.Answer, more: Sequence[Endpoint] = ()
) -> Iterator[App]:
    """`answer` is called from one thread, and must be HTTP's alone."""
    keys = ApiKeys(settings.serve)
    ranking = Batcher(answer, settings.serve.max_batch, "http-ranker")

    async def readyz() -> Reply:
        # Neither Redis nor Kafka counts: their outage would take every worker out at once.
        ranking.require_room()
        return Reply(b"ready\n", _TEXT)

    def scrape() -> Reply:
        return Reply(metrics.exposition(live.current().version), CONTENT_TYPE_PLAIN_0_0_4)

    async def describe() -> Reply:
        return description

    topics = Reply(msgspec.json.encode(asyncapi(settings.kafka.topic_prefix)))
    with closing(Publisher(settings, _DELIVERY_SECONDS)) as publisher:
        endpoints = [
            *asking_endpoints(ranking),
            *intake_endpoints(settings, live, publisher),
            *change_endpoints(publisher),
            *user_endpoints(settings, live),
            *more,
            Endpoint("GET", "/healthz", fixed(Reply(b"ok\n", _TEXT)), "open", "Check for life"),
            Endpoint("GET", "/readyz", readyz, "open", "Check for room to answer"),
            Endpoint("GET", "/metrics", scrape, "public", "Read Prometheus metrics"),
            Endpoint("GET", "/openapi.json", describe, "public", "Describe this API", gives=dict),
            Endpoint(
                "GET", "/asyncapi.json", fixed(topics), "public", "Describe the topics", gives=dict
            ),
        ]
        description = Reply(msgspec.json.encode(openapi(endpoints, keys)))
        yield App(endpoints, keys)
