"""The client over both transports, against a real worker and real Kafka."""

import asyncio
import json
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest

from freshrank.serving.client import (
    AsyncClient,
    Choice,
    Client,
    Event,
    KafkaSettings,
    RefusedError,
    Request,
    UnavailableError,
)
from freshrank.stores import kafka
from tests.api.workers import lines, written
from tests.deploy.waiting import until


@pytest.fixture(scope="module", params=["http", "topics"])
def target(request, cli, url):
    return url if request.param == "http" else cli.settings.kafka


@pytest.fixture(scope="module")
def client(target):
    with Client(target, timeout=60) as opened:
        yield opened


def ads(response):
    return [item.ad for item in response.items]


def test_recommend_and_rerank(client):
    assert [ad // 100 for ad in ads(client.recommend(np.int64(7), 3))] == [2, 2, 2]
    assert {ad % 50 for ad in ads(client.recommend(None, include=Choice(brands=[4])))} == {4}
    ranked = ads(client.rerank(7, [*range(900, 920), 222]))
    assert (ranked[0], len(ranked)) == (222, 21)


def test_a_tracked_event_is_in_kafka_and_can_shape_the_next_answer(cli, client):
    with written(cli.settings, "events") as records:
        bought = client.track("new/user", "buy", category=9)
        assert client.track_many([bought]) == [bought]
        many = client.track_many(Event(number, "pv", ad=1) for number in range(250))
    assert len({it.id for it in many}) == 250
    assert sorted(it["id"] for it in lines(records)) == sorted(it.id for it in [bought] * 2 + many)
    assert {ad // 100 for ad in ads(client.recommend("new/user", 3, events=[bought]))} == {9}


def test_feedback_comes_from_a_response(cli, client):
    response = client.recommend(7, 2)
    first, second = ads(response)
    with written(cli.settings, "feedback") as records:
        client.feedback(response, "impression", slot="top")
        client.feedback(response, "click", second)
        for wrong in [(), (first, 1199)]:
            with pytest.raises(RefusedError):
                client.feedback(response, "click", *wrong)
    assert [(it["request"], it["user"], it["kind"], it["ad"]) for it in lines(records)] == [
        (response.id, 7, "impression", first),
        (response.id, 7, "impression", second),
        (response.id, 7, "click", second),
    ]


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        (lambda it: it.recommend(7, 0), ">= 1"),
        (lambda it: it.recommend(object()), "cannot be sent"),
        (lambda it: it.recommend(7, min_price=9, max_price=1), "price"),
        (lambda it: it.recommend(7, events=[Event(8, "buy", ad=1)]), "another user, 8"),
        (lambda it: it.rerank(7, "222"), "list of ids"),
        (lambda it: it.track("", "pv", ad=1), "length >= 1"),
        (lambda it: it.track(7, "pv"), "no ad, category or brand"),
    ],
)
def test_a_mistake_is_refused_with_its_cause(client, mistake, cause):
    with pytest.raises(RefusedError, match=cause):
        mistake(client)


def test_threads_and_clients_at_once_get_only_their_own_answers(target, client):
    def ask(number):
        users = [f"{number}-{it}" for it in range(110)]
        # Even ids that are all the same do not mix answers up.
        found = (client, other)[number % 2].recommend_many(Request(1, it, n=1) for it in users)
        return [response.user for response in found] == users

    with Client(target, timeout=60) as other, ThreadPoolExecutor(6) as threads:
        assert all(threads.map(ask, range(6)))
    with pytest.raises(RefusedError, match="closed"):
        other.recommend(1)


def test_the_async_client_has_many_in_flight_and_splits_what_is_long(target):
    long = Request(0, 7, exclude=Choice(ads=["x" * 250] * 200))

    async def ask():
        async with AsyncClient(target, timeout=60) as client:
            assert len(await client.recommend_many([long] * 25)) == 25
            return await asyncio.gather(*(client.recommend(user, 1) for user in range(200)))

    assert [response.user for response in asyncio.run(ask())] == list(range(200))


def test_late_repeated_and_foreign_answers_are_dropped_and_new_partitions_are_heard(settings):
    """The test plays the worker, so that it can answer badly."""
    requests, responses = map(settings.kafka.topic, ("requests", "responses"))
    kafka.ensure_topics(settings, "requests", "responses")
    with (
        Client(settings.kafka, timeout=60) as client,
        closing(kafka.consumer(settings, auto_offset_reset="earliest")) as reader,
        ThreadPoolExecutor(1) as caller,
    ):
        reader.subscribe([requests])
        asked = caller.submit(client.recommend, "patient")
        own = next(reader)
        with pytest.raises(UnavailableError, match=r"No answer in 0\.5 s.*freshrank serve"):
            client.recommend("hasty", timeout=0.5)
        late = next(reader)
        with kafka.admin(settings) as admin:
            admin.create_partitions({responses: 3})
        with closing(kafka.producer(settings, metadata_max_age_ms=100)) as producer:
            until(lambda: len(producer.partitions_for(responses)) == 3, 20)
            for key, model in [(late.key, 1), (None, 2), (b"x", 3), (own.key, 4), (own.key, 5)]:
                answer = {"v": 1, "id": 0, "user": 0, "items": [], "model": str(model)}
                producer.send(responses, json.dumps(answer).encode(), key, partition=2)
        assert asked.result().model == "4"


def test_a_prefix_without_a_deployment_is_refused_and_gets_no_topics(settings):
    async def track_at_once():
        async with AsyncClient(settings.kafka, timeout=60) as client:
            calls = (client.track(user, "pv", ad=1) for user in range(3))
            return await asyncio.gather(*calls, return_exceptions=True)

    assert [error.undelivered[0].user for error in asyncio.run(track_at_once())] == [0, 1, 2]
    prefix = settings.kafka.topic_prefix
    with Client(settings.kafka, timeout=60) as client, kafka.admin(settings) as admin:
        for call in (lambda: client.recommend(7), lambda: client.track(7, "pv", ad=1)):
            with pytest.raises(RefusedError, match=f"no deployment .*{prefix}") as failure:
                call()
        assert not [name for name in admin.list_topics() if name.startswith(prefix)]
        kafka.ensure_topics(settings, "events")
        with written(settings, "events") as records:
            client.track_many(failure.value.undelivered)
    assert [it["user"] for it in lines(records)] == [7]


def test_a_client_waits_for_a_missing_topic_and_creates_none(settings):
    kafka.ensure_topics(settings, "catalog")
    with Client(settings.kafka, timeout=2) as client, kafka.admin(settings) as admin:
        for call in (lambda: client.recommend(7), lambda: client.track(7, "pv", ad=1)):
            with pytest.raises(UnavailableError, match="Kafka has no topic"):
                call()
        assert len(kafka.missing_topics(admin, settings)) == len(kafka.TOPIC_CONFIGS) - 1
    with Client(settings.kafka, timeout=60) as client, ThreadPoolExecutor(1) as caller:
        tracked = caller.submit(client.track, 7, "pv", ad=1)
        kafka.ensure_topics(settings, "events")
        assert tracked.result().user == 7


def test_a_failed_delivery_names_what_to_send_again(nowhere):
    for target in (f"http://{nowhere}", KafkaSettings(bootstrap=nowhere)):
        with Client(target, timeout=0.5) as client, pytest.raises(UnavailableError) as failure:
            client.track(7, "pv", ad=1)
        [event] = failure.value.undelivered
        assert (event.user, len(event.id)) == (7, 32)


def test_after_a_refusal_half_way_the_rest_is_undelivered(cli, url):
    events = [
        Event(7, "stare" if number == 150 else "pv", ad=1, id=number) for number in range(250)
    ]
    with (
        written(cli.settings, "events") as records,
        Client(url) as client,
        pytest.raises(RefusedError, match="stare") as failure,
    ):
        client.track_many(events)
    sent = [it["id"] for it in lines(records)]
    assert sent + [it.id for it in failure.value.undelivered] == list(range(250))


def test_a_client_that_is_dropped_leaves_no_thread(target):
    before = set(threading.enumerate())
    assert Client(target, timeout=60).recommend(7).user == 7
    until(lambda: set(threading.enumerate()) <= before, 20)


def test_a_fork_while_another_thread_starts_a_call_does_not_hang_the_child(nowhere):
    script = """
import asyncio, os, signal, sys, threading, time
from contextlib import suppress
from freshrank.serving.client import Client, UnavailableError
client, inside, submit = Client(sys.argv[1]), threading.Event(), asyncio.run_coroutine_threadsafe

def slowly(*arguments):
    inside.set()
    time.sleep(0.3)
    return submit(*arguments)

def ask():
    with suppress(UnavailableError):
        client.recommend(1)

asyncio.run_coroutine_threadsafe = slowly
threading.Thread(target=ask).start()
inside.wait()
if not os.fork():
    signal.alarm(15)
    os._exit(ask() or 0)
assert os.wait()[1] == 0
"""
    command = [sys.executable, "-P", "-c", script, f"http://{nowhere}"]
    subprocess.run(command, check=True, timeout=120)


def test_it_loads_no_heavy_library_and_outlives_a_fork(cli, url):
    script = """
import os, sys
from freshrank.serving.client import Client, KafkaSettings
assert not {"aiohttp", "kafka"} & set(sys.modules)
clients = [Client(sys.argv[1]), Client(KafkaSettings(*sys.argv[2:]), timeout=60)]
assert all(client.recommend(1).user == 1 for client in clients)
assert not {"pyspark", "numba", "numpy", "pyarrow", "redis"} & set(sys.modules)
if not os.fork():
    os._exit(any(client.recommend(2).user != 2 for client in clients))
assert os.wait()[1] == 0
assert all(client.recommend(3).user == 3 for client in clients)
"""
    own = cli.settings.kafka
    command = [sys.executable, "-P", "-c", script, url, own.bootstrap, own.topic_prefix]
    subprocess.run(command, check=True, timeout=120)
