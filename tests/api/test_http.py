"""The endpoints, against a real `serve` process."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from urllib.parse import urlencode, urlsplit

import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

from freshrank.stores import kafka
from freshrank.stores.models import ModelStore
from tests.api.workers import call, has_bought, lines, post, written
from tests.deploy.waiting import until

VIEW = {"user": "ü\n1", "behavior": "PV", "category": 3}
CLICK = {"request": "r", "user": 1, "ad": 5, "kind": "click"}


def ads(answer):
    return [item["ad"] for item in answer["items"]]


def metric(url, name, **labels):
    families = text_string_to_metric_families(call(url, "/metrics").text)
    samples = [sample for family in families for sample in family.samples]
    return sum(it.value for it in samples if (it.name, it.labels) == (f"freshrank_{name}", labels))


def test_http_and_the_topics_give_the_same_answer(cli, url):
    assert cli.json("status")[0]["http"] == url
    flags = "-n 3 --slot top --category 2 --category 4 --exclude-brand 0 --exclude-ad 201"
    flags += " --min-price 200 --max-price 450 --max-per-category 2 --max-per-brand 1 --explain"
    [by_topic] = cli.json("recommend", 7, *flags.split())
    request = {
        "user": 7,
        "n": 3,
        "slot": "top",
        "include": {"categories": [2, 4]},
        "exclude": {"brands": [0], "ads": [201]},
        "min_price": 200,
        "max_price": 450,
        "max_per_category": 2,
        "max_per_brand": 1,
        "explain": True,
    }
    by_http = post(url, "/v1/recommend", request).json
    assert ads(by_http) == ads(by_topic)
    assert [ad // 100 for ad in ads(by_http)] == [2, 2, 4]
    assert not {200, 201, 250, 400} & set(ads(by_http))
    assert all(item["why"]["source"] for item in by_topic["items"])
    plain = call(url, "/v1/recommend?user=7&n=3&slot=top").json
    assert [ad // 100 for ad in ads(plain)] == [2, 2, 2]
    assert "fallback" not in plain


def test_callers_at_once_each_get_their_own_answer(url):
    users = {str(number): number for number in range(100, 160)} | {"007": "007", "%C3%BC+x": "ü x"}
    with ThreadPoolExecutor(16) as callers:
        replies = callers.map(lambda user: call(url, f"/v1/recommend?user={user}&n=&slot="), users)
        answers = [reply.json for reply in replies]
    assert [answer["user"] for answer in answers] == list(users.values())
    assert {(len(it["items"]), it["fallback"]) for it in answers} == {(10, "unknown-user")}
    assert len({answer["id"] for answer in answers}) == len(users)


def test_a_batch_keeps_its_order_and_one_refusal_spoils_no_other(url):
    impossible = {"user": 7, "min_price": 9, "max_price": 1}
    batch = [{"user": 7, "id": "mine", "n": 1}, impossible, {"user": None, "n": 2}]
    answers = post(url, "/v1/recommend/batch", batch).json
    assert [(len(it["items"]), "error" in it) for it in answers] == [(1, 0), (0, 1), (2, 0)]
    assert answers[0]["id"] == "mine"
    assert post(url, "/v1/recommend", impossible).status == 422


def test_reranking_orders_all_the_given_ads(url):
    given = [*range(900, 920), 222]
    ranked = ads(post(url, "/v1/rerank", {"user": 7, "candidates": given}).json)
    assert (ranked[0], sorted(ranked)) == (222, sorted(given))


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


@pytest.mark.parametrize(
    ("path", "body", "cause"),
    [
        ("recommend", "", "truncated"),
        ("recommend", b'{"user":"\xff"}', "Bad body"),
        ("recommend", {"user": 1, "count": 3}, "`count`"),
        ("recommend/batch", [{"user": 1}] * 101, "<= 100"),
        ("rerank", {"user": 1}, "`candidates`"),
        ("events", [VIEW] * 1001, "<= 1000"),
        ("events", '{"x":' + "[" * 100_000, "too deep"),
        ("feedback", [CLICK, CLICK | {"kind": "like"}], "$[1].kind"),
    ],
    ids=range(8),
)
def test_a_bad_body_is_told_its_fault(url, path, body, cause):
    reply = post(url, f"/v1/{path}", body)
    assert reply.status == 400
    assert cause in reply.json["error"]


def test_a_wrong_path_or_method_gets_json(url):
    missing, put = call(url, "/v2"), call(url, "/v1/recommend?user=1", method="PUT")
    assert (missing.status, put.status, put.headers["allow"]) == (404, 405, "GET, POST")
    assert "/openapi.json" in missing.json["error"]


@pytest.mark.parametrize(("topic", "message"), [("events", VIEW), ("feedback", CLICK)])
def test_what_is_acknowledged_is_in_kafka_with_a_record_for_each_call(cli, url, topic, message):
    with written(cli.settings, topic) as records:
        assert post(url, f"/v1/{topic}", message).json == {"accepted": 1}
        assert post(url, f"/v1/{topic}", [message] * 1000).json == {"accepted": 1000}
    assert len(records) == 2
    assert lines(records) == [message] * 1001


def test_feedback_is_keyed_by_its_own_user(cli, url):
    sent = [CLICK | {"user": n % 7} for n in range(21)]
    with written(cli.settings, "feedback") as records:
        assert post(url, "/v1/feedback", sent).json == {"accepted": 21}
    users = sorted([it["user"] for it in lines([record])] for record in records)
    assert users == [[user] * 3 for user in range(7)]


def test_one_event_that_the_stream_would_refuse_stops_its_whole_call_and_no_other(cli, url):
    faults = {
        "unknown behavior": VIEW | {"behavior": "stare"},
        "more than a day": VIEW | {"time": time.time() + 200_000},
        "no category, brand or ad": {"user": 1, "behavior": "pv", "catgory": 3},
        "longer than 65,536": VIEW | {"note": "x" * 70_000},
    }
    bodies = [body for bad in faults.values() for body in ([VIEW, bad, VIEW], [VIEW])]
    with written(cli.settings, "events") as records, ThreadPoolExecutor(8) as callers:
        replies = list(callers.map(lambda body: post(url, "/v1/events", body), bodies))
    assert [reply.status for reply in replies] == [422, 200] * 4
    for cause, reply in zip(faults, replies[::2], strict=True):
        assert cause in reply.json["error"]
        assert "$[1]" in reply.json["error"]
    assert lines(records) == [VIEW] * 4


def test_a_paused_ad_stops_being_served_and_a_bad_change_sends_nothing(cli, url):
    def served():
        return ads(post(url, "/v1/rerank", {"user": 7, "candidates": [1150, 1151, "new"]}).json)

    changes = [{"ad": 1150, "status": "paused"}, {"ad": "new", "category": 11, "price": 3}]
    assert post(url, "/v1/catalog", changes).json == {"accepted": 2}
    until(lambda: set(served()) == {1151, "new"}, 20)
    profile = {"user": 8, "fields": {"age_level": 3}}
    with written(cli.settings, "profiles") as records:
        refused = post(url, "/v1/profiles", [profile, {"user": 8, "fields": {"shoe": 1}}])
        assert post(url, "/v1/profiles", profile).json == {"accepted": 1}
    assert refused.status == 400
    assert "shoe" in refused.json["error"]
    assert [it["fields"] for it in lines(records)] == [profile["fields"]]


def test_a_user_of_any_name_is_shown_and_forgotten(cli, url):
    user = "../a/b?c=d&é #%2F"
    has_bought(cli.settings, user, category=5)
    path = f"/v1/user?{urlencode({'user': user})}"
    shown = call(url, path).json
    assert (shown["user"], shown["events"], shown["categories"][0]["id"]) == (user, 1, 5)
    assert call(url, path, method="DELETE").json == {"user": user, "forgotten": True}
    assert call(url, path).json["events"] == 0
    assert call(url, "/v1/user?user=7").json["events"] == 1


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
        for user in (7, 7, 1, ""):
            call(url, f"/v1/recommend?user={user}")
            request = json.dumps({"id": 1, "user": user}).encode()
            producer.send(cli.settings.kafka.topic("requests"), request).get()
    until(lambda: all((counts(via) - before[via]).tolist() == [3, 1, 1] for via in before), 20)
    assert metric(url, "serve_http_seconds_count") == timed + 3
    assert metric(url, "serve_model_info", version=ModelStore(cli.settings).live_version()) == 1


def test_a_taken_port_is_a_clear_error(cli, url):
    taken = cli("serve", f"--set=serve.port={urlsplit(url).port}", check=False)
    assert taken.returncode == 1
    assert "in use" in taken.stderr
    assert "`serve.port`" in taken.stderr
