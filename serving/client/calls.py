"""The client's calls, written once for both transports. `Client` blocks on the same ones."""

import asyncio
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager
from typing import Any, Literal, Self, TypedDict, Unpack

import msgspec
from msgspec.structs import replace

from freshrank.schemas.calls import MAX_BODY_BYTES, MAX_REQUESTS, new_id
from freshrank.schemas.messages import (
    MAX_LINE_BYTES,
    Choice,
    Event,
    Feedback,
    Id,
    Request,
    Response,
    SessionEvent,
)
from freshrank.schemas.settings.services import KafkaSettings
from freshrank.serving.client.errors import ClientError, RefusedError, UnavailableError
from freshrank.serving.client.transport import open_transport

TIMEOUT = 15.0
# Also fewer than the event ids that a user's state remembers, so a repeated part counts once.
_PART = MAX_REQUESTS


class Options(TypedDict, total=False):
    """The fields of a `Request`, and a timeout in place of the client's."""

    slot: Id | None
    include: Choice | None
    exclude: Choice | None
    min_price: float | None
    max_price: float | None
    events: Sequence[Event | SessionEvent] | None
    max_per_category: int | None
    max_per_brand: int | None
    explain: bool
    time: float | None
    timeout: float | None


class AsyncClient:
    """`target` is a worker's URL, or where Kafka is. Use it from one event loop."""

    def __init__(
        self, target: str | KafkaSettings, *, api_key: str = "", timeout: float = TIMEOUT
    ) -> None:
        self._transport, self._timeout = open_transport(target, api_key, timeout), timeout
        self._closed = False

    async def recommend(self, user: Id | None, n: int = 10, **options: Unpack[Options]) -> Response:
        """A user's best ads, best first. `None` is an anonymous visitor."""
        return await self._ask(user=user, n=n, **options)

    async def rerank(
        self, user: Id | None, ads: Sequence[Id], n: int | None = None, **options: Unpack[Options]
    ) -> Response:
        """The given ads, or the best `n` of them, in the order that suits the user."""
        if isinstance(ads, str):
            raise RefusedError(f"`ads` is a list of ids, such as [{ads!r}].")
        candidates = list(ads)
        return await self._ask(
            user=user, n=n or len(candidates) or 1, candidates=candidates, **options
        )

    async def recommend_many(
        self, requests: Iterable[Request], *, timeout: float | None = None
    ) -> list[Response]:
        """The answers in the order of the requests. One that was refused has `error` set."""
        responses: list[Response] = []
        for part in _parts([_encode(request, Request) for request in requests]):
            async with self._deadline(timeout):
                responses += await self._transport.ask(part)
        return responses

    async def track(
        self,
        user: Id,
        behavior: str,
        *,
        ad: Id | None = None,
        category: Id | None = None,
        brand: Id | None = None,
        time: float | None = None,
        id: Id | None = None,
    ) -> Event:
        """Sends one event, and returns it with its id once Kafka has it."""
        return (await self.track_many([Event(user, behavior, time, category, brand, ad, id)]))[0]

    async def track_many(self, events: Iterable[Event]) -> list[Event]:
        """Sends events in order. Those without an id get one, so that a retry counts once."""
        named = [replace(it, id=new_id()) if it.id is None else it for it in events]
        await self._send("events", named, Event)
        return named

    async def feedback(
        self,
        response: Response,
        kind: Literal["impression", "click", "dismiss"],
        *ads: Id,
        slot: Id | None = None,
    ) -> None:
        """Reports what became of a response's ads. An impression without `ads` covers them all."""
        listed = {str(item.ad): item.ad for item in response.items}
        if response.id is None or response.user is None:
            raise RefusedError("Feedback needs a user, and this response has none.")
        if not ads and kind != "impression":
            raise RefusedError(f"Name the ad of the {kind}: feedback(response, {kind!r}, ad).")
        if strangers := [ad for ad in ads if str(ad) not in listed]:
            raise RefusedError(f"Ad {strangers[0]!r} is not in this response.")
        request, user = response.id, response.user
        await self.feedback_many(
            Feedback(request, user, ad, kind, slot=slot) for ad in ads or listed.values()
        )

    async def feedback_many(self, reports: Iterable[Feedback]) -> None:
        """For where only a response's id is at hand, as when a click comes in later."""
        await self._send("feedback", list(reports), Feedback)

    async def close(self) -> None:
        self._closed = True
        await self._transport.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _ask(
        self,
        events: Sequence[Event | SessionEvent] | None = None,
        timeout: float | None = None,
        **fields: Any,
    ) -> Response:
        users = {str(it.user) for it in events or () if isinstance(it, Event)}
        if fields["user"] is not None and (others := users - {str(fields["user"])}):
            raise RefusedError(f"`events` has one of another user, {min(others)}.")
        names = SessionEvent.__struct_fields__
        session = [SessionEvent(*(getattr(it, name) for name in names)) for it in events or ()]
        request = Request(new_id(), events=session or None, **fields)
        [response] = await self.recommend_many([request], timeout=timeout)
        if response.error:
            raise RefusedError(response.error)
        return response

    async def _send(self, topic: str, messages: Sequence[Event | Feedback], kind: type) -> None:
        delivered = 0
        try:
            for part in _parts([_encode(message, kind) for message in messages]):
                users = [it.user for it in messages[delivered : delivered + len(part)]]
                async with self._deadline(None):
                    await self._transport.send(topic, part, users)
                delivered += len(part)
        except ClientError as error:
            error.undelivered = messages[delivered:]
            raise

    @asynccontextmanager
    async def _deadline(self, timeout: float | None) -> AsyncIterator[None]:
        if self._closed:
            raise RefusedError("The client is closed.")
        timeout = self._timeout if timeout is None else timeout
        try:
            async with asyncio.timeout(timeout):
                yield
        except TimeoutError:
            raise UnavailableError(f"No answer in {timeout:g} s. {self._transport.cure}") from None


def _plain(value: Any) -> Any:
    """Ids and times often come out of NumPy or pandas."""
    if not hasattr(value, "tolist"):
        raise TypeError(f"a {type(value).__name__} cannot be sent")
    return value.tolist()


def _encode(message: object, kind: type) -> bytes:
    """Reads it back as its receiver will: over the topics, a bad event would fail unseen."""
    try:
        line = msgspec.json.encode(message, enc_hook=_plain)
        read: object = msgspec.json.decode(line, type=kind)
        if len(line) > MAX_LINE_BYTES:
            raise ValueError(f"it is longer than {MAX_LINE_BYTES:,} bytes")
        if isinstance(read, Event) and read.ad is read.category is read.brand is None:
            raise ValueError("it names no ad, category or brand")
    except (TypeError, ValueError, msgspec.MsgspecError) as error:
        raise RefusedError(f"Bad {kind.__name__.lower()}: {error}") from None
    return line


def _parts(lines: list[bytes]) -> Iterator[list[bytes]]:
    """Runs of lines that each fit one HTTP call, and one Kafka record."""
    part: list[bytes] = []
    size = 0
    for line in lines:
        if len(part) == _PART or size + len(line) + 2 > MAX_BODY_BYTES:
            yield part
            part, size = [], 0
        part.append(line)
        size += len(line) + 1
    if part:
        yield part
