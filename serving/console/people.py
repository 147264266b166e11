"""Users for the playground: who was active lately, and whether the stream has reached one."""

from collections.abc import Iterator
from contextlib import closing, suppress
from itertools import islice
from typing import Annotated, Any

import msgspec
from kafka.errors import UnknownTopicOrPartitionError
from msgspec import Meta, Struct

from freshrank.core.ids import id_keys
from freshrank.core.state import STAMP_BYTES
from freshrank.schemas.calls import UserQuery
from freshrank.schemas.messages import Id
from freshrank.schemas.settings import Settings
from freshrank.serving.http import Endpoint
from freshrank.stores import kafka
from freshrank.stores.redis_client import Client, connect
from freshrank.stores.user_states import UserStates

_SUGGESTED = 6
_PARTITIONS, _RECORDS, _LINES = 2, 6, 200  # how much of the topic's end is read
_PATIENCE_SECONDS = 2.0


class Stamp(Struct):
    stamp: Annotated[str, Meta(description="Changes whenever the stream writes the user's state.")]


class _Line(Struct):
    user: Id


class People:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._redis: Client | None = None

    def endpoints(self) -> list[Endpoint]:
        recent, stamp = "List a few users who were active lately", "Tell whether a user has changed"
        return [
            Endpoint("GET", "/v1/console/users", self._recent, "admin", recent, None, list[Id]),
            Endpoint("GET", "/v1/console/stamp", self._stamp, "admin", stamp, UserQuery, Stamp),
        ]

    def close(self) -> None:
        if self._redis:
            self._redis.close()

    def _states(self, users: list[Id]) -> list[bytes | None]:
        self._redis = self._redis or connect(self._settings, _PATIENCE_SECONDS)
        return UserStates(self._redis, self._settings).fetch(id_keys(users)[0])

    def _stamp(self, query: UserQuery) -> Stamp:
        """One read and no more, since the playground asks until its action has arrived."""
        [state] = self._states([query.user])
        return Stamp((state or b"")[STAMP_BYTES].hex())

    def _recent(self) -> list[Id]:
        """From the topic, as Redis has only hashes of ids. Whoever was forgotten has no state."""
        users: list[Id] = []
        with suppress(UnknownTopicOrPartitionError):
            users = list(dict.fromkeys(self._last_senders()))
        known = (user for user, state in zip(users, self._states(users), strict=True) if state)
        return list(islice(known, _SUGGESTED))

    def _last_senders(self) -> Iterator[Id]:
        name = self._settings.kafka.topic("events")
        records: list[Any] = []
        with kafka.admin(self._settings, _PATIENCE_SECONDS) as admin:
            topic = kafka.topic_info(admin, name)
        filled = [at for at, end in enumerate(topic.end) if end > topic.first[at]]
        with closing(kafka.prober(self._settings)) as reader:
            for at in filled[:_PARTITIONS]:
                start = max(topic.first[at], topic.end[at] - _RECORDS)
                records += kafka.read_range(reader, name, at, start, topic.end[at])
        for record in sorted(records, key=lambda it: -it.timestamp):
            for line in reversed((record.value or b"").rsplit(b"\n", _LINES)[-_LINES:]):
                with suppress(msgspec.DecodeError, ValueError, RecursionError):
                    yield msgspec.json.decode(line, type=_Line).user
