"""Keys, origins and limits, on servers in this process whose handlers the tests control."""

import re
import socket
import threading
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from urllib.parse import urlsplit

import pytest
from msgspec.structs import replace
from prometheus_client import REGISTRY

from freshrank.schemas.errors import UserError
from freshrank.schemas.messages import Response
from freshrank.schemas.settings.serve import ServeSettings
from freshrank.serving.http import Endpoint, api, app, batches, protocol, server
from freshrank.serving.http.guard import ApiKeys
from freshrank.serving.isolation import FAILED, isolated
from freshrank.stores.models import LiveModel
from tests.api.workers import call, post
from tests.deploy.waiting import until

ECHOES = [
    *(Endpoint("GET", f"/{it}", lambda: "in", it) for it in ("open", "public", "admin")),
    Endpoint("POST", "/echo", len, "public", takes=str),
]
HEAD = b"POST /echo HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"


@contextmanager
def listening(application, keyed=False):
    with (
        server.listen("127.0.0.1", 0, "") as listener,
        server.serving_http(application, listener, keyed) as url,
    ):
        yield url


def running(endpoints=ECHOES, **keys):
    return listening(app.App(endpoints, ApiKeys(ServeSettings(**keys))), "api_key" in keys)


def link(url, start):
    opened = socket.create_connection(("127.0.0.1", urlsplit(url).port), timeout=30)
    opened.sendall(start)
    return opened


@pytest.fixture(scope="module")
def echo():
    with running([*ECHOES, Endpoint("GET", "/", lambda: "page", "open")]) as url:
        yield url


@pytest.mark.parametrize(
    ("keys", "statuses"),
    [
        # For each of: no key, a wrong one, the API key, the admin key; on public, then on admin.
        ({}, [200] * 8),
        ({"api_key": "a\n"}, [401, 401, 200, 401, 403, 403, 403, 403]),
        ({"admin_key": "b"}, [200, 200, 200, 200, 401, 401, 401, 200]),
        ({"api_key": "a", "admin_key": "b"}, [401, 401, 200, 200, 401, 401, 403, 200]),
    ],
)
def test_each_key_opens_its_own_calls(keys, statuses):
    with running(**keys) as url:
        found = [
            call(url, path, {"Authorization": f"Bearer {key}"}).status
            for path in ("/public", "/admin")
            for key in ("", "ü", "a", "b")
        ]
        assert call(url, "/open").status == 200
    assert found == statuses


def test_a_proxy_gets_no_admin_calls_for_free(echo):
    forwarded = {"X-Forwarded-For": "192.0.2.1"}
    assert [call(echo, path, forwarded).status for path in ("/public", "/admin")] == [200, 403]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        (ServeSettings(host="0.0.0.0", api_key=" ", admin_key="b"), "needs a key"),
        (ServeSettings(api_key="a", admin_key="a\n"), "the same"),
    ],
)
def test_unsafe_settings_are_refused(settings, cause):
    with pytest.raises(UserError, match=cause):
        ApiKeys(settings)


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:80"}, 200),
        ({"Host": "[::1]:80"}, 200),
        ({"Host": "localhost:80", "Origin": "http://localhost:80"}, 200),
        ({"Host": "localhost:80", "Origin": "http://localhost:81"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "cross-site"}, 403),
        ({"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "document"}, 403),
        ({"Host": "rebound.example", "Origin": "http://rebound.example"}, 403),
        ({"Host": "127.0.0.1.rebound.example"}, 403),
    ],
)
def test_other_origins_are_refused(echo, headers, status):
    assert call(echo, "/public", headers).status == status


def test_a_link_opens_the_page_and_a_frame_does_not(echo):
    page, framed = (
        call(echo, "/", {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": dest})
        for dest in ("document", "iframe")
    )
    assert (page.status, framed.status) == (200, 403)


@pytest.mark.parametrize("kind", ["text/plain", "text/plain; application/json", ""])
def test_a_body_that_a_form_could_send_is_refused(echo, kind):
    assert post(echo, "/echo", '"x"', {"Content-Type": kind}).status == 415


def test_a_body_is_limited_whether_or_not_its_length_is_told(echo):
    longest = b'"%s"' % (b"x" * 999_998)
    assert post(echo, "/echo", longest).json == 999_998
    assert post(echo, "/echo", longest + b" ").status == 413
    assert post(echo, "/echo", iter([longest] * 5)).status == 413


def test_endless_headers_and_broken_http_are_cut_off(echo):
    with link(echo, (HEAD + b"X: ").ljust(65_537, b"x")) as endless, link(echo, b"\0\0") as broken:
        assert endless.recv(1000).startswith(b"HTTP/1.1 431")
        assert broken.recv(1000).startswith(b"HTTP/1.1 400")


def test_head_expect_and_pipelining_get_their_replies(echo):
    assert call(echo, "/public", method="HEAD")[:2] == (200, "")
    with link(echo, HEAD + b"Content-Length: 3\r\nExpect: 100-continue\r\n\r\n") as polite:
        assert polite.recv(1000).startswith(b"HTTP/1.1 100")
        polite.sendall(b'"x"' + HEAD + b'Content-Length: 4\r\nConnection: close\r\n\r\n"xy"')
        assert re.findall(rb"\r\n\r\n(.)", polite.makefile("rb").read()) == [b"1", b"2"]


def test_an_offer_of_http_2_loses_no_body(echo):
    offer = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": "AA"}
    assert post(echo, "/echo", '"abc"', offer).json == 3


def test_slow_senders_hold_a_bounded_place_for_a_bounded_time(echo, monkeypatch):
    monkeypatch.setattr(protocol, "_ARRIVAL_SECONDS", 1)
    monkeypatch.setattr(app, "_MAX_HELD_BYTES", 1000)
    with link(echo, HEAD) as head, link(echo, HEAD + b"Content-Length: 999\r\n\r\n[") as body:
        until(lambda: post(echo, "/echo", '"x"').status == 503, 5)
        for slow in (head, body):
            assert slow.makefile("rb").read().startswith(b"HTTP/1.1 408")
    until(lambda: post(echo, "/echo", '"x"').status == 200, 5)


def test_a_stuck_endpoint_refuses_more_calls_and_holds_up_no_other(monkeypatch):
    monkeypatch.setattr(app, "_MAX_THREADED", 5)
    free = threading.Event()
    stuck = Endpoint("GET", "/stuck", lambda: free.wait(30), "public")
    with running([*ECHOES, stuck]) as url, ThreadPoolExecutor(6) as callers:
        calls = [callers.submit(call, url, "/stuck") for _ in range(6)]
        first = next(as_completed(calls)).result()
        assert (first.status, first.headers["retry-after"]) == (429, "1")
        assert call(url, "/public").status == 200
        free.set()
    assert sorted(it.result().status for it in calls) == [200] * 5 + [429]


@pytest.mark.parametrize("limit", [("_MAX_WAITING", 3), ("_MAX_WAIT_SECONDS", 0.3)])
def test_overload_and_an_absent_kafka_are_503s_that_block_nothing(cli, nowhere, monkeypatch, limit):
    monkeypatch.setattr(batches, *limit)
    monkeypatch.setattr(api, "_DELIVERY_SECONDS", 0.5)
    free = threading.Event()

    def answer(requests):
        free.wait(30)
        return [Response(v=1, id=it.id, user=it.user, items=[]) for it in requests]

    own = replace(cli.settings, kafka=replace(cli.settings.kafka, bootstrap=nowhere))
    with (
        api.http_api(own, LiveModel(cli.settings), answer) as application,
        listening(application) as url,
        ThreadPoolExecutor(1) as caller,
    ):
        waiting = caller.submit(post, url, "/v1/recommend/batch", [{"user": 1}] * 3)
        until(lambda: call(url, "/readyz").status == 503, 10)
        assert call(url, "/v1/recommend?user=1").status == 503
        assert call(url, "/healthz").status == 200
        free.set()
        assert waiting.result().status == 200

        lost = post(url, "/v1/events", {"user": 1, "behavior": "pv", "ad": 1})
        assert lost.status == 503
        assert "Kafka" in lost.json["error"]
        assert call(url, "/readyz").status == 200


def test_a_fault_in_one_request_fails_no_other_of_its_batch(cli):
    def answer(requests):
        return [Response(v=1, id=it.id, user=1 // it.user, items=[]) for it in requests]

    def faults():
        labels = {"via": "http", "reason": "internal-server-error"}
        return REGISTRY.get_sample_value("freshrank_serve_errors_total", labels) or 0

    before, live = faults(), LiveModel(cli.settings)
    with (
        api.http_api(cli.settings, live, isolated(answer, "http")) as application,
        listening(application) as url,
    ):
        batch = post(url, "/v1/recommend/batch", [{"user": user} for user in (1, 0, 1)])
        assert [it.get("error") for it in batch.json] == [None, FAILED, None]
        alone = call(url, "/v1/recommend?user=0")
        assert (alone.status, alone.json["error"]) == (500, FAILED)
    assert faults() == before + 2
