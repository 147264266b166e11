"""Requests through the topics: how many one worker answers, and how soon."""

import sys
import time
from collections.abc import Iterator

import confluent_kafka
import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from benchmarks import load, plain_stream
from benchmarks import rig as shared
from benchmarks.result import Result
from benchmarks.rig import freshrank, rig, running
from benchmarks.stream import streamed
from freshrank.schemas.messages import Response
from freshrank.schemas.settings import Settings
from freshrank.stores import kafka
from freshrank.stores.progress import progress

_ASKERS, _REQUESTS, _PLAIN_REQUESTS = 30_000, 200_000, 40_000
_RATE, _WARM_UP_SECONDS, _SECONDS = 1000, 10, 20


def askers() -> np.ndarray:
    """Users ask in proportion to their activity, so that states are as big as in use."""
    return np.random.default_rng(0).choice(rig().log["user"].to_numpy(), _ASKERS)


def _requests(count: int) -> Iterator[load.Record]:
    for number, user in enumerate(np.resize(askers(), count).tolist()):
        request = {"v": 1, "id": number, "user": user, "slot": "430548_1007", "n": 10}
        yield b"%d" % number, msgspec.json.encode(request)


def _listener(settings: Settings) -> confluent_kafka.Consumer:
    config = {"bootstrap.servers": settings.kafka.bootstrap, "group.id": "bench"}
    listener = confluent_kafka.Consumer(
        config | {"enable.auto.commit": False, "socket.nagle.disable": True}
    )
    topic, numbers = settings.kafka.topic("responses"), range(settings.kafka.partitions)
    listener.assign([confluent_kafka.TopicPartition(topic, number, 0) for number in numbers])
    return listener


def checked(value: bytes) -> Response:
    response = msgspec.json.decode(value, type=Response)
    rates = [item.ctr for item in response.items]
    assert len(rates) == 10
    assert rates == sorted(rates, reverse=True)
    assert not response.fallback
    return response


def _drain_rate(command: list[str], settings: Settings, count: int) -> float:
    """Answers a second over a backlog, by the answers' own timestamps, the first tenth left out."""
    load.fill(settings, "requests", _requests(count))
    with (
        running(command, settings) as worker,
        kafka.admin(settings) as admin,
        progress("Answering"),
    ):
        while sum(kafka.topic_info(admin, settings.kafka.topic("responses")).end) < count:
            assert worker.poll() is None
            time.sleep(1)
    listener, times = _listener(settings), {}
    while len(times) < count:
        for record in listener.consume(10_000, 1):
            times[checked(record.value()).id] = record.timestamp()[1] / 1000
    listener.close()
    steady = np.sort(list(times.values()))[count // 10 :]
    return float(len(steady) / (steady[-1] - steady[0]))


def throughput() -> list[Result]:
    rate = _drain_rate(freshrank("serve"), rig().fresh(state_of=streamed()), _REQUESTS)
    result = Result(
        "serve-throughput", rate, "requests/s", note="500 candidates, one worker; simulated"
    )
    if shared.with_baseline:
        settings, log = rig().fresh(), rig().log
        theirs = load.event_dicts(log.filter(pc.is_in(log["user"], pa.array(askers()))), settings)
        rows = (list(event.values())[1:] for event in theirs)
        with progress("Building the plain pipeline's state"):
            plain_stream.apply_events(rows, settings, plain_stream.best_ads(rig().model))
        command = [sys.executable, "-m", "benchmarks.plain_worker"]
        result.baseline = _drain_rate(command, settings, _PLAIN_REQUESTS)
    return [result]


def round_trip() -> list[Result]:
    return round_trip_at(_RATE, rig().fresh(state_of=streamed()), "topics")


def round_trip_at(rate: int, settings: Settings, name: str) -> list[Result]:
    """From when a request is due to be sent until its answer is read."""
    count = rate * (_WARM_UP_SECONDS + _SECONDS)
    records, topic = list(_requests(count + 1)), settings.kafka.topic("requests")
    sender, listener = load.producer(settings, linger_ms=0), _listener(settings)
    heard: list[tuple[float, bytes]] = []
    with running(freshrank("serve"), settings), progress("Measuring round trips"):
        sender.produce(topic, records[count][1])
        assert listener.poll(120)
        start, sent = time.perf_counter(), 0
        while len(heard) < count:
            assert time.perf_counter() - start < 2 * count / rate
            while sent < count and start + sent / rate <= time.perf_counter():
                sender.produce(topic, records[sent][1], records[sent][0])
                sender.poll(0)
                sent += 1
            if record := listener.poll(0.001):
                heard.append((time.perf_counter(), record.value()))
    sender.flush()
    listener.close()
    answered = [(when, int(checked(value).id)) for when, value in heard]
    warm = rate * _WARM_UP_SECONDS
    delays = [when - start - number / rate for when, number in answered if number >= warm]
    return load.percentiles(name, delays, f"round trip at {rate:,} requests/s")
