"""HTTP, against real `serve` processes."""

import http.client
import json
import signal
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from typing import NamedTuple
from urllib.parse import urlsplit

import numpy as np
import pytest
from msgspec.structs import replace
from prometheus_client.parser import text_string_to_metric_families

from freshrank.cli.stack import local_stack
from freshrank.core.ids import NO_ID
from freshrank.core.rules import rules_from
from freshrank.core.state import join_states, split_states
from freshrank.core.update import ACTION, Updater
from freshrank.stores import kafka
from freshrank.stores.models import LiveModel, ModelStore
from freshrank.stores.redis_client import connect
from freshrank.stores.redis_keys import Keys
from tests.deploy.waiting import until
from tests.runner import Cli
from tests.test_model_versions import small_model

KNOWN = 7


class Reply(NamedTuple):
    status: int
    text: str

    @property
    def json(self):
        return json.loads(self.text)


def call(url, path, headers=None, method="GET"):
    with closing(http.client.HTTPConnection(urlsplit(url).netloc, timeout=30)) as connection:
        connection.request(method, path, headers=headers or {})
        reply = connection.getresponse()
        return Reply(reply.status, reply.read().decode())


def metric(url, name, **labels):
    families = text_string_to_metric_families(call(url, "/metrics").text)
    samples = [sample for family in families for sample in family.samples]
    return sum(it.value for it in samples if (it.name, it.labels) == (f"freshrank_{name}", labels))


@contextmanager
def serving(cli, *options, env=None, stop=signal.SIGTERM):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    worker = cli.start("serve", "--json", *options, env=env, **pipes)
    line = worker.stdout.readline()
    assert line, worker.stderr.read()
    url = json.loads(line)["http"]
    with closing(http.client.HTTPConnection(urlsplit(url).netloc)) as kept_alive:
        kept_alive.connect()
        yield url
        worker.send_signal(stop)
        errors = worker.communicate(timeout=30)[1]
    assert worker.returncode == 130
    assert "Traceback" not in errors
    assert local_stack(cli.settings).addresses().get("http") != url


@pytest.fixture(scope="module")
def cli(new_settings, tmp_path_factory):
    settings = new_settings()
    ModelStore(settings).publish(small_model(clicks=False), settings, "data", {})
    purchase = np.array([(2, 2, NO_ID, int(time.time()), 3)], ACTION)
    updater = Updater(LiveModel(settings).current(), rules_from(settings))
    order, starts = np.zeros(1, np.int32), np.array([0, 1])
    states, _ = updater.update(join_states([None]), purchase, order, starts, 1)
    with closing(connect(settings)) as redis:
        redis.set(Keys(settings).states(np.array([KNOWN]))[0], split_states(states)[0])
    with Cli(settings, tmp_path_factory.mktemp("cwd")) as runner:
        yield runner


@pytest.fixture(scope="module")
def url(cli):
    with serving(cli) as address:
        yield address


def test_http_and_the_topics_give_the_same_answer(cli, url):
    assert cli.json("status")[0]["http"] == url
    [by_topic] = cli.json("recommend", KNOWN, "-n", 3, "--slot", "top")
    by_http = call(url, f"/v1/recommend?user={KNOWN}&n=3&slot=top").json
    assert by_http | {"id": 0} == by_topic | {"id": 0}
    assert "fallback" not in by_http
    assert [int(item["ad"].split()[1]) % 4 for item in by_http["items"]] == [2, 2, 2]


def test_callers_at_once_each_get_their_own_answer(url):
    users = {str(number): number for number in range(100, 160)} | {"007": "007", "%C3%BC+x": "ü x"}
    with ThreadPoolExecutor(16) as callers:
        replies = callers.map(lambda user: call(url, f"/v1/recommend?user={user}&n=&slot="), users)
        answers = [reply.json for reply in replies]
    assert [answer["user"] for answer in answers] == list(users.values())
    assert {(len(it["items"]), it["fallback"]) for it in answers} == {(10, "unknown-user")}
    assert len({answer["id"] for answer in answers}) == len(users)


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("", "`user`"),
        ("user=", "`user`"),
        ("user=" + "x" * 257, "256"),
        ("user=1&n=0", ">= 1"),
        ("user=1&n=-3", ">= 1"),
        ("user=1&n=501", "<= 500"),
        ("user=1&n=ten", "`n`"),
        ("user=1&user=2", "twice"),
        ("user=1&count=3", "`count`"),
        ("user=%ff", "UTF-8"),
    ],
)
def test_a_bad_query_is_told_its_fault(url, query, cause):
    reply = call(url, f"/v1/recommend?{query}")
    assert reply.status == 400
    assert cause in reply.json["error"]


def test_a_wrong_path_or_method_gets_json(url):
    missing, posted = call(url, "/v2"), call(url, "/v1/recommend?user=1", method="PUT")
    assert (missing.status, posted.status) == (404, 405)
    assert "lists" in missing.json["error"]
    assert "GET" in posted.json["error"]


def test_endless_headers_are_cut_off(url):
    with socket.create_connection(("127.0.0.1", urlsplit(url).port), timeout=30) as link:
        link.sendall(b"GET / HTTP/1.1\r\nHost: localhost\r\nX: ".ljust(65_537, b"x"))
        assert link.recv(1000).startswith(b"HTTP/1.1 431")


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:80"}, 200),
        ({"Host": "[::1]:80"}, 200),
        ({"Host": "localhost:80", "Origin": "http://localhost:80"}, 200),
        ({"Host": "localhost:80", "Origin": "http://localhost:81"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "cross-site"}, 403),
        ({"Host": "rebound.example", "Origin": "http://rebound.example"}, 403),
        ({"Host": "127.0.0.1.rebound.example"}, 403),
    ],
)
def test_other_origins_are_refused(url, headers, status):
    assert call(url, "/v1/recommend?user=1", headers).status == status


def test_metrics_count_both_ways_in(cli, url):
    def counts(via):
        return np.array(
            [
                metric(url, "serve_requests_total", via=via),
                metric(url, "serve_fallbacks_total", via=via, reason="unknown-user"),
                metric(url, "serve_errors_total", via=via, reason="bad-request"),
            ]
        )

    before = {via: counts(via) for via in ("http", "topic")}
    timed = metric(url, "serve_http_seconds_count")
    with closing(kafka.producer(cli.settings)) as producer:
        for user in (KNOWN, KNOWN, 1, ""):
            call(url, f"/v1/recommend?user={user}")
            request = json.dumps({"id": 1, "user": user}).encode()
            producer.send(cli.settings.kafka.topic("requests"), request).get()
    until(lambda: all((counts(via) - before[via]).tolist() == [3, 1, 1] for via in before), 20)
    assert metric(url, "serve_http_seconds_count") == timed + 3
    assert metric(url, "serve_model_info", version=ModelStore(cli.settings).live_version()) == 1


def test_a_taken_port_and_a_missing_key_are_clear_errors(cli, url):
    taken = cli("serve", f"--set=serve.port={urlsplit(url).port}", check=False)
    keyless = cli("serve", "--set=serve.host=0.0.0.0", check=False)
    assert (taken.returncode, keyless.returncode) == (1, 1)
    assert "in use" in taken.stderr
    assert "`serve.port`" in taken.stderr
    assert "`serve.api_key`" in keyless.stderr


def test_a_key_guards_all_but_the_probes_and_a_stalled_redis_blocks_no_probe(cli, tmp_path):
    """This worker has a Redis of its own, so that stalling it harms no other test."""
    own = replace(
        cli.settings,
        home=str(tmp_path / "home"),
        kafka=replace(cli.settings.kafka, topic_prefix=f"{cli.settings.kafka.topic_prefix}-key"),
        redis=replace(cli.settings.redis, url=""),
        models=replace(cli.settings.models, dir=cli.settings.models_uri),
    )
    ask, key = "/v1/recommend?user=1", {"Authorization": "Bearer s3cret", "Host": "a-service"}
    with Cli(own, tmp_path) as keyed, ThreadPoolExecutor(1) as caller:
        local_stack(own).up(["redis"])
        direct = replace(own, redis=replace(own.redis, url=local_stack(own).addresses()["redis"]))
        env = {"FRESHRANK_SERVE_API_KEY": "s3cret\n"}
        with serving(keyed, env=env, stop=signal.SIGINT) as url, closing(connect(direct)) as redis:
            for path in (ask, "/metrics", "/openapi.json"):
                assert call(url, path).status == 401
                assert call(url, path, {"Authorization": "Bearer s3creü"}).status == 401
                assert call(url, path, key).status == 200
            assert call(url, ask, key | {"Origin": "https://other.example"}).status == 403

            redis.client_pause(60_000)
            stalled, probes = caller.submit(call, url, ask, key), 0
            while not stalled.done():
                assert call(url, "/healthz").status == call(url, "/readyz").status == 200
                probes += 1
            assert probes > 5
            assert stalled.result().json["fallback"] == "state-unavailable"
