"""How the pipeline stands, for any process to ask: a few small reads of Redis and Kafka."""

import time
from contextlib import ExitStack, closing, suppress
from typing import Any

from kafka.errors import (
    CoordinatorNotAvailableError,
    GroupAuthorizationFailedError,
    KafkaError,
    UnknownTopicOrPartitionError,
)
from msgspec import Struct, field

from freshrank.schemas.errors import UserError
from freshrank.schemas.settings import Settings
from freshrank.stores import kafka
from freshrank.stores.ledger import Ledger, Ledgers, totals
from freshrank.stores.position import Position
from freshrank.stores.redis_client import REDIS_ERRORS, Client, connect
from freshrank.stores.timings import Freshness, Timings

_PATIENCE_SECONDS = 2.0


class Health(Struct):
    """What a server that is down would have told is None or empty, and `problems` says why."""

    time: float
    lag: int | None = None  # Kafka records that are not yet in Redis
    counts: dict[str, int] = field(default_factory=dict)  # the ledgers' totals, without zeros
    freshness: Freshness = field(default_factory=Freshness)
    stage_seconds: dict[str, float] = field(default_factory=dict)
    streaming: bool | None = None  # whether a streaming job runs, on any machine
    workers: int | None = None  # that answer the request topic, on any machine
    problems: dict[str, str] = field(default_factory=dict)  # by server: `kafka` or `redis`


class HealthProbe:
    """Keeps its connections between reads, and makes new ones after an outage. Not thread-safe."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._connections = {"redis": ExitStack(), "kafka": ExitStack()}
        self._clients: dict[str, Any] = {}

    def read(self) -> Health:
        """Never raises for an outage, but waits some seconds for a server that is down."""
        health, ledgers = Health(time.time()), []
        try:
            ledgers = self._read_redis(self._client("redis"), health)
        except (UserError, *REDIS_ERRORS) as error:
            self._drop("redis", error, health)
        try:
            self._read_kafka(self._client("kafka"), ledgers, health)
        except (UserError, KafkaError) as error:
            self._drop("kafka", error, health)
        return health

    def close(self) -> None:
        for server in self._connections:
            self._disconnect(server)

    def _read_redis(self, redis: Client, health: Health) -> list[Ledger]:
        timings = Timings(redis, self._settings)
        health.streaming = timings.has_pulse()
        health.stage_seconds, health.freshness = timings.read()
        ledgers = Ledgers(redis, self._settings).read()
        health.counts = dict(totals(ledgers))
        return ledgers

    def _read_kafka(self, admin: Any, ledgers: list[Ledger], health: Health) -> None:
        if ledgers:
            lag = 0
            for topic in map(self._settings.kafka.topic, kafka.STREAMED):
                with suppress(UnknownTopicOrPartitionError):  # nothing was ever sent to it
                    lag += Position.of(kafka.topic_info(admin, topic), ledgers).lag
            health.lag = lag
        health.workers = self._count_workers(admin)

    def _count_workers(self, admin: Any) -> int | None:
        name = self._settings.kafka.topic("workers")
        try:
            group = admin.describe_groups([name])[name]
        except CoordinatorNotAvailableError:  # as on a broker that has never had a group
            return 0
        except GroupAuthorizationFailedError:
            return None
        if group["error"] and group["group_state"] != "Dead":
            # The coordinator is moving, and this client would go on asking the old one.
            self._disconnect("kafka")
            return None
        return len(group["members"])

    def _client(self, server: str) -> Any:
        if server not in self._clients:
            settings = self._settings
            if not (settings.redis.url if server == "redis" else settings.kafka.bootstrap):
                raise UserError(f"{server.title()} is not running. Start it with `freshrank up`.")
            self._clients[server] = self._connections[server].enter_context(
                closing(connect(settings, _PATIENCE_SECONDS))
                if server == "redis"
                else kafka.admin(settings, _PATIENCE_SECONDS)
            )
        return self._clients[server]

    def _drop(self, server: str, error: Exception, health: Health) -> None:
        explained = isinstance(error, UserError)
        health.problems[server] = str(error) if explained else f"{server.title()} failed: {error}"
        self._disconnect(server)

    def _disconnect(self, server: str) -> None:
        self._clients.pop(server, None)
        self._connections[server].close()
