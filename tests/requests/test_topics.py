"""Feedback and a request's wishes, through the stream and a worker."""

import json

import jsonschema

from freshrank.schemas.registry import json_schema
from tests.core.shop import shop
from tests.serving.test_worker import answers, request, worker
from tests.streaming.pipeline import catch_up, publish, send, views


def test_what_a_user_ignored_stays_out_of_filtered_answers(settings, spark):
    publish(settings, shop())
    bought = {"behavior": "buy", "category": 7, "id": "e1"}
    send(settings, [json.dumps({"user": 1, **bought}).encode()])
    reports = [(n, 700, "impression") for n in range(3)] + [(0, 701, "dismiss")]
    lines = [{"user": 1, "request": n, "ad": ad, "kind": kind} for n, ad, kind in reports]
    send(settings, [json.dumps(it).encode() for it in lines], "feedback")
    catch_up(settings)
    assert views(settings, 1)[0].recall[:2] == [702, 703]
    asked = [
        request(0, n=500, candidates=[5, 700, 701, 702]),
        request(1, candidates=[5, 700, 701, 702], events=[bought], explain=True),
        request(2, min_price=9, max_price=1),
        request(3, None, n=2, events=[{"behavior": "cart", "ad": 950}], max_per_category=1),
        request(4, include={"brands": [0, 1]}, min_price=650, max_price=750),
    ]
    send(settings, asked, "requests")
    with worker(settings):
        found = answers(settings, len(asked))
    for answer in found:
        jsonschema.validate(answer, json_schema("response"))
    lists = [[item["ad"] for item in answer["items"]] for answer in found]
    assert lists == [[702, 5], [702, 5], [], [900, 0], [650, 651]]
    assert found[0]["items"][0]["ctr"] == found[1]["items"][0]["ctr"]
    assert "min_price" in found[2]["error"]
