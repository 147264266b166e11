"""The Python client: sync and async, over HTTP or the topics. See docs/client.md."""

from freshrank.schemas.messages import Choice, Event, Feedback, Item, Request, Response
from freshrank.schemas.settings.services import KafkaSettings
from freshrank.serving.client.blocking import Client
from freshrank.serving.client.calls import AsyncClient
from freshrank.serving.client.errors import ClientError, RefusedError, UnavailableError

__all__ = [
    "AsyncClient",
    "Choice",
    "Client",
    "ClientError",
    "Event",
    "Feedback",
    "Item",
    "KafkaSettings",
    "RefusedError",
    "Request",
    "Response",
    "UnavailableError",
]
