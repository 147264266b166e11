"""Calls over a worker's HTTP API."""

from collections.abc import Sequence
from contextlib import suppress
from typing import TypeVar
from urllib.parse import urlsplit

import aiohttp
import msgspec

from freshrank.schemas.calls import Accepted, Problem
from freshrank.schemas.messages import Response
from freshrank.serving.client.errors import RefusedError, UnavailableError

Body = TypeVar("Body")
_DROPPED = (aiohttp.ServerDisconnectedError, aiohttp.ClientOSError)


class OverHttp:
    def __init__(self, url: str, api_key: str) -> None:
        place = urlsplit(url)
        if place.scheme not in ("http", "https") or not place.hostname or "@" in place.netloc:
            raise RefusedError(
                "Give the client a URL such as http://127.0.0.1:8080, or a KafkaSettings."
            )
        self._url, self._headers = url.rstrip("/"), {"content-type": "application/json"}
        if api_key := api_key.strip():
            self._headers["authorization"] = f"Bearer {api_key}"
        self._session: aiohttp.ClientSession | None = None
        self.cure = f"Check that `freshrank serve` runs at {self._url}, and that it reaches Kafka."

    async def ask(self, requests: Sequence[bytes]) -> list[Response]:
        return self._read(await self._post("recommend/batch", requests), list[Response])

    async def send(self, topic: str, messages: Sequence[bytes], users: Sequence[object]) -> None:
        self._read(await self._post(topic, messages), Accepted)

    async def close(self) -> None:
        if self._session:
            await self._session.close()

    async def _post(self, path: str, messages: Sequence[bytes]) -> bytes:
        url, body = f"{self._url}/v1/{path}", b"[%s]" % b",".join(messages)
        try:
            try:
                status, reply = await self._exchange(url, body)
            except _DROPPED:  # a kept connection may have closed as it was used again
                status, reply = await self._exchange(url, body)
        except aiohttp.ClientError as error:
            raise UnavailableError(f"The call failed ({error}). {self.cure}") from None
        if status == 200:
            return reply
        problem = f"{url} answered with status {status}."
        with suppress(msgspec.DecodeError):  # a proxy's own error
            problem = msgspec.json.decode(reply, type=Problem).error
        raise (UnavailableError if status >= 500 or status in (408, 429) else RefusedError)(problem)

    async def _exchange(self, url: str, body: bytes) -> tuple[int, bytes]:
        self._session = self._session or aiohttp.ClientSession(
            headers=self._headers, timeout=aiohttp.ClientTimeout()
        )
        async with self._session.post(url, data=body, allow_redirects=False) as reply:
            return reply.status, await reply.read()

    def _read(self, reply: bytes, kind: type[Body]) -> Body:
        try:
            return msgspec.json.decode(reply, type=kind)
        except msgspec.DecodeError as error:
            raise RefusedError(f"{self._url} does not answer as freshrank does: {error}") from None
