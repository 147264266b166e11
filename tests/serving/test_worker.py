"""Requests and their answers, through real Kafka and Redis."""

import json
import subprocess
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import jsonschema
import msgspec
import pytest
from kafka.coordinator.assignors.range import RangePartitionAssignor

from freshrank.offline.train import train
from freshrank.producers.replay import replay
from freshrank.producers.simulator import simulate
from freshrank.schemas.messages import Request, Response
from freshrank.schemas.registry import json_schema
from freshrank.serving.client import Client
from freshrank.serving.isolation import isolated
from freshrank.serving.recommender import Recommender
from freshrank.serving.requests import read_request
from freshrank.serving.worker import serve_topic
from freshrank.stores import kafka
from freshrank.stores.tables import ingest
from tests.core.shop import shop
from tests.streaming.pipeline import catch_up, eventually, publish, read, send, views
from tests.streaming.records import line, mangled

# Each bad request, the id that its answer has, and a part of the error.
BAD_REQUESTS = [
    (None, None, "truncated"),
    (b"\xff\xfe", None, "malformed"),
    (b'{"id":"cut","user":', None, "truncated"),
    (b'{"user":1}', None, "`id`"),
    (b'{"id":"a"}', "a", "`user`"),
    (b'{"id":2,"user":[1]}', 2, "$.user"),
    (b'{"id":"b","user":1,"n":0}', "b", "$.n"),
    (b'{"id":"c","user":1,"n":501}', "c", "$.n"),
    (b'{"id":"d","user":1,"time":-1}', "d", "$.time"),
    (b'{"id":"e","user":1,"v":2}', "e", "$.v"),
    (b'{"id":"f","user":1,"reply_to":"elsewhere"}', "f", "reply_to"),
    (b'{"id":"g","user":"%b"}' % (b"u" * 70_000), "g", "65,536 bytes"),
    (b'{"id":"h","user":' + b"[" * 50_000, None, "$.user"),
]


def request(id_, user=1, **fields):
    return json.dumps({"id": id_, "user": user, **fields}).encode()


@contextmanager
def worker(settings, answer=None):
    """Serves on a thread. Yields the requests that it has answered."""
    answer, seen, over = answer or Recommender(settings).answer, [], threading.Event()

    def noting(requests):
        seen.extend(requests)
        return answer(requests)

    with ThreadPoolExecutor(1) as thread:
        served = thread.submit(serve_topic, settings, noting, lambda: None, over.is_set)
        try:
            yield seen
        finally:
            over.set()
            served.result()


def answers(settings, count):
    eventually(lambda: len(read(settings, "responses")) >= count)
    return [json.loads(record.value) for record in read(settings, "responses")]


def test_from_a_log_to_recommendations(cli, settings, spark, tmp_path):
    folder = tmp_path / "data"
    simulate(folder, users=150, seed=3, ads=2000, events_per_user=40)
    train(str(folder), settings)
    server = cli.start("serve", stdout=subprocess.DEVNULL)
    log = ingest(str(folder), settings).behaviors
    logged = Counter(log.read(["user"])["user"].to_pylist())
    replay(log, settings)
    assert catch_up(settings) == {"events": log.rows}
    assert {view.user: view.events for view in views(settings, *logged)} == logged
    for record in read(settings, "events"):
        jsonschema.validate(json.loads(record.value.splitlines()[0]), json_schema("event"))

    [(user, count)] = logged.most_common(1)
    shown, nobody = cli.json("user", "show", user, "nobody")
    assert (shown["user"], shown["events"], len(set(shown["recall"]))) == (user, count, 500)
    scores = [it["score"] for it in shown["categories"]]
    assert scores == sorted(scores, reverse=True) != []
    assert (nobody["events"], nobody["categories"], nobody["recall"]) == (0, [], [])

    known, unknown = cli.json("recommend", user, "nobody", "-n", 20, "--timeout", 120)
    for answer in (known, unknown):
        jsonschema.validate(answer, json_schema("response"))
        rates = [item["ctr"] for item in answer["items"]]
        assert 1 > rates[0] > rates[-1] > 0
        assert rates == sorted(rates, reverse=True)
        assert (answer["score"], len({item["ad"] for item in answer["items"]})) == (
            "click-rate",
            20,
        )
    assert (known["user"], known.get("fallback")) == (user, None)
    assert (unknown["user"], unknown["fallback"]) == ("nobody", "unknown-user")
    assert {item["ad"] for item in known["items"]} <= set(shown["recall"])
    assert known["items"] != unknown["items"]
    server.terminate()
    server.wait(60)


def test_ids_with_braces_and_colons_come_back_as_given(settings, spark):
    publish(settings, shop(lambda kind, number: f"{{{kind}}}:{number}"))
    users = ["{0}:u:7", "}{", "a:b *", "007", "é\n"]
    values = [
        line(user, behavior="buy", category=f"{{category}}:{n}") for n, user in enumerate(users)
    ]
    send(settings, [*values, line(users[0], category=None, brand="{new}:brand")])
    catch_up(settings)
    with worker(settings), Client(settings.kafka, timeout=120) as client:
        found = [client.recommend(user, 1, slot="{slot}:1") for user in [*users, 7]]
    assert [(it.user, it.items[0].ad, it.fallback) for it in found] == [
        *((user, f"{{ad}}:{100 * n}", None) for n, user in enumerate(users)),
        (7, "{ad}:0", "unknown-user"),
    ]
    assert {it.score for it in found} == {"interest"}
    [view] = views(settings, users[0])
    assert [it.id for it in view.categories + view.brands] == ["{category}:0", "{new}:brand"]


def test_bad_requests_get_an_error_and_their_neighbours_an_answer(settings):
    version = publish(settings, shop())
    values = [it for n, (bad, *_) in enumerate(BAD_REQUESTS) for it in (bad, request(100 + n, n=3))]
    send(settings, values, "requests")
    with worker(settings):
        found = answers(settings, len(values))
    for answer in found:
        jsonschema.validate(answer, json_schema("response"))
    for answer, (_, id_, cause) in zip(found[::2], BAD_REQUESTS, strict=True):
        assert (answer["id"], answer["items"]) == (id_, [])
        assert cause in answer["error"]
    assert [(it["id"], len(it["items"]), it["model"]) for it in found[1::2]] == [
        (100 + n, 3, version) for n in range(len(BAD_REQUESTS))
    ]
    assert {record.key for record in read(settings, "responses")} == {b"key"}


def test_any_bytes_get_an_answer_that_can_be_sent(settings):
    publish(settings, shop())
    samples = [request(1), request("r", "u", slot="top", n=5, time=1_700_000_000.5, v=1)]
    found = [read_request(value) for value in mangled(1, samples, 20_000)]
    requests = [it for it in found if isinstance(it, Request)]
    errors = [it for it in found if isinstance(it, Response)]
    assert min(len(requests), len(errors)) > 1000
    assert all(it.error for it in errors)
    ranked = Recommender(settings).answer(requests)
    assert [(it.id, len(it.items)) for it in ranked] == [(it.id, it.n) for it in requests]
    encoded = msgspec.json.encode(ranked + errors)
    assert msgspec.json.decode(encoded, type=list[Response]) == ranked + errors


def test_a_backlog_of_many_batches_is_answered_once_and_in_order(settings):
    publish(settings, shop())
    send(settings, [request(n, user=n, n=1 + n % 3) for n in range(2500)], "requests")
    with worker(settings):
        found = answers(settings, 2500)
    assert [(it["id"], it["user"], len(it["items"])) for it in found] == [
        (n, n, 1 + n % 3) for n in range(2500)
    ]


def test_two_workers_share_the_topic_and_one_takes_over(settings):
    publish(settings, shop())
    asked = []

    def ask():
        for partition in range(2):
            asked.append(len(asked))
            send(settings, [request(asked[-1])], "requests", partition=partition)
        eventually(lambda: {it["id"] for it in answers(settings, 0)} == set(asked))

    def shared():
        first.clear()
        second.clear()
        ask()
        return len(first) == len(second) == 1 and first != second

    with worker(settings) as first:
        with worker(settings) as second:
            eventually(shared)
        ask()
        assert set(asked[-2:]) <= {it.id for it in first}


def test_a_new_partition_is_served_though_its_rebalance_outlasts_a_poll(settings, monkeypatch):
    publish(settings, shop())
    assign = RangePartitionAssignor.assign

    def slowly(cluster, members):
        time.sleep(0.3)
        return assign(cluster, members)

    send(settings, [request("before")], "requests")
    with worker(settings), kafka.admin(settings) as admin:
        answers(settings, 1)
        monkeypatch.setattr(RangePartitionAssignor, "assign", staticmethod(slowly))
        topic = settings.kafka.topic("requests")
        admin.create_partitions({topic: 3})
        eventually(lambda: len(admin.describe_topics([topic])[0]["partitions"]) == 3)
        send(settings, [request("after")], "requests", partition=2)
        assert {it["id"] for it in answers(settings, 2)} == {"before", "after"}


def test_a_request_stays_open_until_it_is_answered(settings):
    publish(settings, shop())

    def failing(requests):
        raise SystemExit

    send(settings, [request("open")], "requests")
    with pytest.raises(SystemExit), worker(settings, failing) as seen:
        eventually(lambda: seen)
    with worker(settings):
        answers(settings, 1)
    send(settings, [request("next")], "requests")
    with worker(settings):
        assert [it["id"] for it in answers(settings, 2)] == ["open", "next"]


def test_a_model_switch_fails_no_request(settings, spark):
    old = publish(settings, shop())
    send(settings, [line(behavior="buy", category=7)])
    catch_up(settings)
    found = []

    def switched():
        found.extend(client.recommend_many([Request(0, 1, n=1)] * 20))
        return found[-1].model != old

    with (
        worker(settings),
        Client(settings.kafka, timeout=120) as client,
        ThreadPoolExecutor(1) as aside,
    ):
        assert not switched()
        # The new version has other ad ids, so an answer that mixed the two would show.
        new = aside.submit(publish, settings, shop(lambda kind, n: n + 5000 * (kind == "ad")))
        eventually(switched)
    assert {(it.model, it.items[0].ad, it.fallback, it.error) for it in found} == {
        (old, 700, None, None),
        (new.result(), 5700, None, None),
    }


def test_recommend_says_when_no_worker_answers(cli):
    done = cli("recommend", 1, "--timeout", 0.2, check=False)
    assert done.returncode == 1
    assert "freshrank serve" in done.stderr
    assert "Traceback" not in done.stderr


def test_a_request_that_breaks_the_ranker_fails_alone(settings):
    publish(settings, shop())
    recommender = Recommender(settings)

    def fragile(requests):
        assert all(it.id != "breaks" for it in requests)
        return recommender.answer(requests)

    send(settings, [request(id_) for id_ in ("before", "breaks", "after")], "requests")
    with worker(settings, isolated(fragile, "topic")):
        found = {it["id"]: it for it in answers(settings, 3)}
    assert "Ranking failed" in found.pop("breaks")["error"]
    assert all(it["items"] for it in found.values())
