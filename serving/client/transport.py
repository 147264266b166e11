"""What carries a client's messages. Each kind loads its library only when it is chosen."""

from collections.abc import Sequence
from typing import Protocol

from freshrank.schemas.messages import Response
from freshrank.schemas.settings.services import KafkaSettings


class Transport(Protocol):
    cure: str  # for silence

    async def ask(self, requests: Sequence[bytes]) -> list[Response]:
        """The answers, in the order of the requests."""

    async def send(self, topic: str, messages: Sequence[bytes], users: Sequence[object]) -> None:
        """Returns once Kafka has them all. Of events, it never has only some."""

    async def close(self) -> None: ...


def open_transport(target: str | KafkaSettings, api_key: str, timeout: float) -> Transport:
    if isinstance(target, KafkaSettings):
        from freshrank.serving.client.topics import OverTopics

        return OverTopics(target, timeout)
    from freshrank.serving.client.http import OverHttp

    return OverHttp(target, api_key)
