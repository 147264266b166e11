"""Kafka clients and topics. Every client gets its address and security from here."""

import logging
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, OffsetSpec, TopicPartition
from kafka.errors import (
    KafkaError,
    KafkaTimeoutError,
    TopicAlreadyExistsError,
    TopicAuthorizationFailedError,
    UnknownTopicOrPartitionError,
    for_code,
)
from kafka.protocol.consumer import IsolationLevel

from freshrank.schemas.errors import UserError
from freshrank.schemas.settings import Settings

STREAMED = ("events", "feedback")  # the topics that users' states are derived from
FOLLOWED = ("catalog", "profiles", "erasures")  # those that a live model follows
# For a consumer that someone waits on. A poll sleeps this long if a fetch ends just as it looks.
PROMPT = {"retry_backoff_ms": 5}
# A poll that finds no fetch under way, as a consumer's first does, sleeps for all of its timeout.
CATCH_UP_POLL_MS = 5
_CLOSE_SECONDS = 2
_DAY_MS = 86_400_000
_FOR_GOOD = {"cleanup.policy": "delete", "retention.ms": "-1", "retention.bytes": "-1"}
# Events outlive the idle time of the state that is rebuilt from them.
TOPIC_CONFIGS = {
    "events": {"retention.ms": str(35 * _DAY_MS)},
    "feedback": {"retention.ms": str(35 * _DAY_MS)},
    "requests": {"retention.ms": str(_DAY_MS)},
    "responses": {"retention.ms": str(_DAY_MS)},
    "served": {"retention.ms": str(_DAY_MS)},
    "learnt": {"retention.ms": str(_DAY_MS)},
    "catalog": _FOR_GOOD,
    "profiles": _FOR_GOOD,
    "dead-letters": {"retention.ms": str(35 * _DAY_MS)},
    "resent": _FOR_GOOD,
    "erasures": _FOR_GOOD,
    "replays": {"cleanup.policy": "compact", "segment.ms": "600000"},
}
IN_ORDER = ("catalog", "erasures", "learnt", "profiles", "replays", "resent")  # one partition


class KafkaUnavailableError(UserError):
    """No broker answered, or none would let us in."""


class _FailedConnections(logging.Handler):
    """kafka-python only logs why it cannot connect, and then raises a bare timeout."""

    first: object = None

    def emit(self, record: logging.LogRecord) -> None:
        errors = (it for it in record.args or () if isinstance(it, Exception))
        self.first = self.first or next(errors, None)


def _client(kind: Any, settings: Settings, options: dict[str, Any]) -> Any:
    kafka = settings.kafka
    shared = {
        "bootstrap_servers": kafka.bootstrap.split(","),
        "security_protocol": kafka.security_protocol,
        "ssl_cafile": kafka.ca_file or None,
        "ssl_certfile": kafka.cert_file or None,
        "sasl_mechanism": kafka.sasl_mechanism if kafka.username else None,
        "sasl_plain_username": kafka.username or None,
        "sasl_plain_password": kafka.password or None,
        "bootstrap_timeout_ms": 10_000,
        "reconnect_backoff_max_ms": 1000,
        "metrics_enabled": False,
    }
    if kind is KafkaAdminClient:
        del shared["metrics_enabled"]
    failed, log = _FailedConnections(logging.WARNING), logging.getLogger("kafka.net.manager")
    log.addHandler(failed)
    try:
        return kind(**shared | options)
    except (KafkaError, OSError) as error:
        cause, cure = failed.first or error, "Check that it runs, and the [kafka] settings."
        if "socket disconnected" in str(cause):  # kafka-python drops the broker's last words
            cure = "It hung up: check `tls`, `cert_file`, `username` and `password` in [kafka]."
        raise KafkaUnavailableError(
            f"Cannot connect to Kafka at {kafka.bootstrap} ({cause}). {cure}"
        ) from error
    finally:
        log.removeHandler(failed)


def producer(settings: Settings, **overrides: Any) -> Any:
    """An idempotent KafkaProducer that waits for all replicas."""
    defaults = {"allow_auto_create_topics": False, "batch_size": 262_144}
    return _client(KafkaProducer, settings, defaults | overrides)


@contextmanager
def sending(settings: Settings, **overrides: Any) -> Iterator[Any]:
    """A `producer` for a caller who waits for each record that matters."""
    client = producer(settings, **overrides)
    try:
        yield client
    finally:
        abandon(client)


def abandon(client: Any) -> None:
    """Closes a producer soon even if Kafka is away, and then fails the records that it holds."""
    try:
        client.close(timeout=_CLOSE_SECONDS)
    except KafkaError:
        # kafka-python leaves its thread retrying when the last flush times out.
        client._sender.force_close()


def consumer(settings: Settings, **overrides: Any) -> Any:
    """A KafkaConsumer that commits nothing by itself and skips aborted transactions."""
    defaults = {
        "allow_auto_create_topics": False,
        "enable_auto_commit": False,
        "isolation_level": "read_committed",
    }
    client = _client(KafkaConsumer, settings, defaults | overrides)
    # Otherwise kafka-python asks about the first topic only 100 ms after it has connected.
    client._cluster._last_refresh_ms = 0
    return client


def scanner(settings: Settings, **overrides: Any) -> Any:
    """A consumer for `read_range`. Its last fetch finds nothing, and must not hold up the next."""
    return consumer(settings, fetch_max_wait_ms=10, **overrides)


def prober(settings: Settings) -> Any:
    """A consumer for short looks into a topic, which fetches and parses little."""
    small = {"max_poll_records": 10, "max_partition_fetch_bytes": 16_384}
    return scanner(settings, auto_offset_reset="none", **small)


@contextmanager
def admin(settings: Settings, seconds: float = 10) -> Iterator[Any]:
    patience = dict.fromkeys(("request_timeout_ms", "bootstrap_timeout_ms"), round(seconds * 1000))
    with closing(_client(KafkaAdminClient, settings, patience)) as client:
        yield client


def ensure_topics(settings: Settings, *names: str) -> None:
    """Creates those of the named topics, or of all our topics, that are missing."""
    with admin(settings) as client:
        create_missing(client, settings, *names)


def missing_topics(client: Any, settings: Settings, *names: str) -> list[str]:
    """Those of the named topics, or of all our topics, that an `admin` client does not see."""
    short = {settings.kafka.topic(name): name for name in names or TOPIC_CONFIGS}
    unseen = (UnknownTopicOrPartitionError.errno, TopicAuthorizationFailedError.errno)
    described = client.describe_topics(list(short))
    return [short[topic["name"]] for topic in described if topic["error_code"] in unseen]


def create_missing(client: Any, settings: Settings, *names: str) -> None:
    """`ensure_topics`, through an `admin` client."""
    kafka = settings.kafka
    missing = {
        kafka.topic(name): {
            "num_partitions": 1 if name in IN_ORDER else kafka.partitions,
            "replication_factor": kafka.replication,
            "configs": TOPIC_CONFIGS[name],
        }
        for name in missing_topics(client, settings, *names)
    }
    if not missing:
        return
    for topic in client.create_topics(missing, raise_errors=False)["topics"]:
        if topic["error_code"] not in (0, TopicAlreadyExistsError.errno):
            raise UserError(
                f"Kafka would not create the topic {topic['name']}: "
                f"{topic['error_message'] or for_code(topic['error_code']).__name__}. "
                "Create it yourself, or change the [kafka] settings."
            )
    client.wait_for_topics(list(missing), timeout_ms=30_000)


@dataclass(frozen=True)
class TopicInfo:
    name: str
    id: str  # changes when the topic is recreated
    first: list[int]  # by partition, the oldest offset kept
    end: list[int]  # by partition, the offset after the last committed record


def topic_info(client: Any, name: str, committed: bool = True) -> TopicInfo:
    """Describes a topic, by its full name, through an `admin` client.

    Without `committed`, its ends lie past any transaction that is still open.
    """
    return _topic_infos(client, [name], committed)[0]


def our_topics(
    client: Any, settings: Settings, *names: str, committed: bool = True
) -> list[TopicInfo]:
    """`topic_info` of several topics, by their short names, in as few requests as of one."""
    return _topic_infos(client, [settings.kafka.topic(name) for name in names], committed)


def _topic_infos(client: Any, names: Sequence[str], committed: bool) -> list[TopicInfo]:
    isolation = IsolationLevel.READ_COMMITTED if committed else IsolationLevel.READ_UNCOMMITTED
    ids, places = {}, {}
    for topic in client.describe_topics(names):
        name = topic["name"]
        if topic["error_code"]:
            raise for_code(topic["error_code"])(name)
        ids[name] = str(topic["topic_id"])
        places[name] = [TopicPartition(name, number) for number in range(len(topic["partitions"]))]

    def offsets(spec: Any) -> dict[str, list[int]]:
        asked = {place: spec for own in places.values() for place in own}
        found = client.list_partition_offsets(asked, isolation, timeout_ms=10_000)
        return {name: [found[place].offset for place in own] for name, own in places.items()}

    first, end = offsets(OffsetSpec.EARLIEST), offsets(OffsetSpec.LATEST)
    return [TopicInfo(name, ids[name], first[name], end[name]) for name in names]


def has_records(reader: Any, topic: str, partition: int, start: int, end: int) -> bool:
    """Transaction markers and compaction leave offsets that no record has."""
    return any(True for _ in read_range(reader, topic, partition, start, end))


def read_range(reader: Any, topic: str, partition: int, start: int, end: int) -> Iterable[Any]:
    """The records of one partition from `start` up to `end`, through a `consumer`."""
    place = TopicPartition(topic, partition)
    reader.assign([place])
    reader.seek(place, start)
    position, heard = start, time.monotonic()
    while position < end:
        for record in reader.poll(CATCH_UP_POLL_MS).get(place, ()):
            if record.offset < end:
                yield record
        if (reached := reader.position(place)) > position:
            position, heard = reached, time.monotonic()
        elif time.monotonic() - heard > 30:
            raise KafkaTimeoutError(f"{topic} partition {partition} stopped at offset {position}")
