"""Load for the benchmarks. It is sent with librdkafka, to leave the cores to what is measured."""

import time
from collections.abc import Iterable, Iterator

import confluent_kafka
import msgspec
import numpy as np
import pyarrow as pa

from benchmarks.result import Result
from freshrank.core.ids import NO_ID
from freshrank.schemas.settings import Settings
from freshrank.stores.progress import progress

Record = tuple[bytes, bytes]  # key and value


def producer(settings: Settings, linger_ms: int) -> confluent_kafka.Producer:
    return confluent_kafka.Producer(
        {
            "bootstrap.servers": settings.kafka.bootstrap,
            "partitioner": "murmur2_random",
            "enable.idempotence": True,
            "linger.ms": linger_ms,
            "socket.nagle.disable": True,
        }
    )


def event_dicts(log: pa.Table, settings: Settings) -> Iterator[dict]:
    behaviors = list(settings.interest.weights)
    for batch in log.to_batches(65_536):
        columns = [column.to_numpy(zero_copy_only=False).tolist() for column in batch.columns]
        for user, time_, behavior, category, brand in zip(*columns, strict=True):
            yield {
                "v": 1,
                "user": user,
                "time": time_,
                "behavior": behaviors[behavior],
                "category": None if category == NO_ID else category,
                "brand": None if brand == NO_ID else brand,
            }


def event_records(log: pa.Table, settings: Settings) -> Iterator[Record]:
    """One JSON event a record, keyed by user."""
    events = event_dicts(log, settings)
    return ((str(it["user"]).encode(), msgspec.json.encode(it)) for it in events)


def fill(settings: Settings, topic: str, records: Iterable[Record]) -> None:
    sender, name = producer(settings, linger_ms=50), settings.kafka.topic(topic)
    with progress(f"Filling the {topic} topic"):
        for number, (key, value) in enumerate(records):
            sender.produce(name, value, key)
            if number % 10_000 == 0:
                while len(sender) > 80_000:
                    sender.poll(0.01)
                sender.poll(0)
        assert sender.flush(120) == 0


def on_schedule(rate: float, count: int, tick: float) -> Iterator[tuple[range, np.ndarray]]:
    """At each tick, the numbers that have come due, and when each did, however late we are."""
    start, done = time.perf_counter(), 0
    while done < count:
        time.sleep(tick)
        due = min(count, int((time.perf_counter() - start) * rate))
        yield range(done, due), start + np.arange(done + 1, due + 1) / rate
        done = due


def send_on_schedule(settings: Settings, topic: str, records: list[Record], rate: float) -> float:
    """Gives the rate that it reached."""
    sender, name = producer(settings, linger_ms=2), settings.kafka.topic(topic)
    start = time.perf_counter()
    for numbers, _ in on_schedule(rate, len(records), tick=0.004):
        for key, value in records[numbers.start : numbers.stop]:
            sender.produce(name, value, key)
        sender.poll(0)
    assert sender.flush(120) == 0
    return len(records) / (time.perf_counter() - start)


def percentiles(name: str, seconds: list[float], note: str) -> list[Result]:
    note = f"{note}; {len(seconds):,} samples"
    return [
        Result(f"{name}-p{p}", float(np.percentile(seconds, p)) * 1000, "ms", note=note)
        for p in (50, 99)
    ]
