"""Requests through the topics: how many one worker answers, and how soon."""

import sys
import time
from collections.abc import Sequence

import confluent_kafka
import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import asdict

from benchmarks import load, plain_stream
from benchmarks import rig as shared
from benchmarks.answers import check_answers, check_form, decoded
from benchmarks.result import Result
from benchmarks.rig import freshrank, rig, running
from benchmarks.stream import streamed
from freshrank.schemas.messages import Id, Request, Response
from freshrank.schemas.settings import Settings
from freshrank.stores import kafka
from freshrank.stores.progress import progress

_ASKERS, _REQUESTS, _PLAIN_REQUESTS = 30_000, 200_000, 40_000
_RATE, _WARM_UP_SECONDS, _SECONDS = 1000, 10, 20
SLOT = "430548_1007"


def askers() -> np.ndarray:
    """Users ask in proportion to their activity, so that states are as big as in use."""
    return np.random.default_rng(0).choice(rig().log["user"].to_numpy(), _ASKERS)


def usual_requests(count: int, users: Sequence[Id] | None = None) -> list[Request]:
    """Each one's id is its place."""
    users = users or askers().tolist()
    return [Request(number, users[number % len(users)], SLOT) for number in range(count)]


def _record(request: Request) -> load.Record:
    """Like most clients, it leaves out the fields that it does not use."""
    fields = {name: it for name, it in asdict(request).items() if not (it is None or it is False)}
    return b"%d" % request.id, msgspec.json.encode(fields)


def _listener(settings: Settings) -> confluent_kafka.Consumer:
    config = {"bootstrap.servers": settings.kafka.bootstrap, "group.id": "bench"}
    listener = confluent_kafka.Consumer(
        config | {"enable.auto.commit": False, "socket.nagle.disable": True}
    )
    topic, numbers = settings.kafka.topic("responses"), range(settings.kafka.partitions)
    listener.assign([confluent_kafka.TopicPartition(topic, number, 0) for number in numbers])
    return listener


def _drain(
    command: list[str], settings: Settings, requests: list[Request]
) -> tuple[float, list[Response]]:
    """Answers a second over a backlog, by the answers' own timestamps, the first tenth left out."""
    load.fill(settings, "requests", map(_record, requests))
    count = len(requests)
    with (
        running(command, settings) as worker,
        kafka.admin(settings) as admin,
        progress("Answering"),
    ):
        while sum(kafka.topic_info(admin, settings.kafka.topic("responses")).end) < count:
            assert worker.poll() is None
            time.sleep(0.5)
    listener, times, responses = _listener(settings), {}, {}
    while len(times) < count:
        for record in listener.consume(min(10_000, count - len(times)), 1):
            response = decoded(record.value())
            times[response.id], responses[response.id] = record.timestamp()[1] / 1000, response
    listener.close()
    steady = np.sort(list(times.values()))[count // 10 :]
    return float(len(steady) / (steady[-1] - steady[0])), [responses[it.id] for it in requests]


def answer_backlog(settings: Settings, requests: list[Request]) -> tuple[float, list[Response]]:
    """A new worker's answers a second, and those answers, checked. It needs empty topics."""
    since = time.time()
    rate, responses = _drain(freshrank("serve"), settings, requests)
    check_answers(settings, requests, responses, since)
    return rate, responses


def throughput() -> list[Result]:
    rate, responses = answer_backlog(rig().fresh(state_of=streamed()), usual_requests(_REQUESTS))
    check_form(responses)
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
        result.baseline, responses = _drain(command, settings, usual_requests(_PLAIN_REQUESTS))
        check_form(responses)
    return [result]


def round_trip() -> list[Result]:
    return round_trip_at(_RATE, rig().fresh(state_of=streamed()), "topics")


def round_trip_at(rate: int, settings: Settings, name: str) -> list[Result]:
    """From when a request is due to be sent until its answer is read."""
    count = rate * (_WARM_UP_SECONDS + _SECONDS)
    requests, since = usual_requests(count + 1), time.time()
    records, topic = list(map(_record, requests)), settings.kafka.topic("requests")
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
    responses = [decoded(value) for _, value in heard]
    check_form(responses)
    check_answers(settings, requests[:count], sorted(responses, key=lambda it: it.id), since)
    answered = [(when, it.id) for (when, _), it in zip(heard, responses, strict=True)]
    warm = rate * _WARM_UP_SECONDS
    delays = [when - start - number / rate for when, number in answered if number >= warm]
    return load.percentiles(name, delays, f"round trip at {rate:,} requests/s")
