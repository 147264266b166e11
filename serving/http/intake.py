"""The endpoints that take events and feedback: checked by the stream's own code, then sent."""

import functools
import time
from collections.abc import Callable, Sequence
from typing import Annotated, Any

import msgspec
import numpy as np
import pyarrow as pa
from msgspec import Meta

from freshrank.core.arrays import Longs
from freshrank.schemas.calls import MAX_MESSAGES, Accepted
from freshrank.schemas.messages import Event, Feedback
from freshrank.schemas.settings import Settings
from freshrank.serving.http.batches import Batcher
from freshrank.serving.http.endpoints import Endpoint
from freshrank.serving.http.replies import HttpError
from freshrank.serving.publisher import Publisher, as_records
from freshrank.stores.decoding import Decoded, decode_events, decode_feedback
from freshrank.stores.lines import Reject
from freshrank.stores.models import LiveModel

_Decode = Callable[[pa.Array, Longs], Decoded]
_split = msgspec.json.Decoder(list[msgspec.Raw]).decode
KAFKA_AWAY = {503: "Kafka did not confirm delivery, or the worker is overloaded"}


def one_or_many(kind: Any) -> Any:
    return kind | Annotated[list[kind], Meta(min_length=1, max_length=MAX_MESSAGES)]


def intake_endpoints(settings: Settings, live: LiveModel, publisher: Publisher) -> list[Endpoint]:
    def events(values: pa.Array, sent: Longs) -> Decoded:
        return decode_events(values, sent, settings, live.current().catalog)

    def endpoint(topic: str, kind: Any, decode: _Decode) -> Endpoint:
        checking = Batcher(
            functools.partial(_first_rejects, decode), settings.serve.max_batch, f"http-{topic}"
        )

        async def accept(given: Any, body: bytes) -> Accepted:
            many = isinstance(given, list)
            # JSON needs none of its line breaks.
            lines = [bytes(it).replace(b"\n", b" ") for it in (_split(body) if many else [body])]
            if reject := (await checking.do((b"\n".join(lines),)))[0]:
                where = f" - at `$[{reject.line - 1}]`" if many else ""
                raise HttpError(422, f"Nothing was sent: {reject.reason}{where}.")
            users = [message.user for message in (given if many else [given])]
            await publisher.publish(topic, as_records(topic, users, lines))
            return Accepted(len(lines))

        failures = {422: "The stream would refuse one of them, so none was sent"} | KAFKA_AWAY
        summary = f"Send {topic}: one, or a list that is checked whole before any is sent"
        takes = one_or_many(kind)
        return Endpoint(
            "POST", f"/v1/{topic}", accept, "public", summary, takes, Accepted, failures, True
        )

    return [endpoint("events", Event, events), endpoint("feedback", Feedback, decode_feedback)]


def _first_rejects(decode: _Decode, records: Sequence[bytes]) -> list[Reject | None]:
    decoded = decode(pa.array(records, pa.binary()), np.full(len(records), int(time.time())))
    firsts = {reject.record: reject for reject in reversed(decoded.rejects)}
    return list(map(firsts.get, range(len(records))))
