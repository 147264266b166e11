"""Filters, own candidates, limits, bids, re-ranking and reasons, against plain Python."""

import dataclasses
import json
import math
import random

import numpy as np
import pytest

from freshrank.core import ranking
from freshrank.core.exposure import DISMISSED, SHOWN
from freshrank.core.features import FIELDS
from freshrank.core.linear import weight_indices
from freshrank.core.reranking import Reranker
from tests.core.shop import BUY, NOON, PV, event, feedback
from tests.requests.market import ads_of, check_list, market, random_request, room_beside

VISIT = [event(NOON, PV, 2, 3), event(NOON + 9, BUY, 7, 1), feedback(NOON, SHOWN, 5)]


def logit(rate):
    return math.log(rate / (1 - rate))


def second_opinion(fields):
    return np.sin(fields[:, FIELDS.index("ad")]).astype(np.float32) - 3


@pytest.fixture
def reranked(plain_market, monkeypatch):
    """A model whose re-ranker disagrees with the regression, and the shortlists that it gets."""
    calls = []

    def rerank(shortlist):
        calls.append(shortlist)
        return second_opinion(shortlist.fields)

    monkeypatch.setattr(ranking, "open_reranker", lambda _: rerank)
    return dataclasses.replace(plain_market[0], reranker=Reranker("fm", "", {}, b"", True)), calls


@pytest.mark.parametrize("kind", ["clicks", "interest", "reranked"])
def test_any_request_is_obeyed_and_filled(new_stall, plain_market, reranked, ads, kind):
    models = {"clicks": plain_market[0], "reranked": reranked[0]}
    stall = new_stall(models.get(kind) or market(learnt=False)[0], select={"explore_share": 0.1})
    stall.did(1, VISIT)
    rng = random.Random(kind)
    requests = [random_request(rng) | {"user": rng.choice([1, 1, 2, None])} for _ in range(200)]
    responses = stall.ask_all(requests)
    for request, response in zip(requests, responses, strict=True):
        check_list(response, request, ads)
        rates = [item.ctr for item in response.items]
        assert rates == sorted(rates, reverse=True)
    assert any(item.propensity for response in responses for item in response.items)
    # No request leaves anything behind for the next.
    assert stall.ask_all(requests[::-1]) == responses[::-1]


def test_the_fields_of_an_ad_give_its_score(stall):
    stall.did(1, VISIT)
    stall.ask_all([{"n": 500}, {"user": 2, "slot": "top"}])
    linear, ranked = stall.model.linear, stall.ranked
    logits = linear.weights[weight_indices(linear, ranked.fields)].sum(axis=1)
    assert ranked.scores == pytest.approx(1 / (1 + np.exp(-logits)), rel=1e-4)


@pytest.mark.parametrize("bids", [False, True])
def test_a_list_is_the_greedy_choice_by_bid_times_click_rate(new_stall, bids):
    model, ads = market(bids)
    stall, rng = new_stall(model, select={"default_bid": 1.5}), random.Random(2)
    stall.did(1, VISIT[:2])
    everyone = stall.ask(n=500).items
    worth = {
        it.ad: it.ctr * (1.5 if math.isnan(ads[it.ad].bid) else ads[it.ad].bid) for it in everyone
    }
    plain = stall.ask(candidates=list(worth), n=500).items
    assert {it.ad: it.ctr for it in plain} == {it.ad: it.ctr for it in everyone}
    for _ in range(30):
        request = {"max_per_category": rng.randint(1, 6), "max_per_brand": rng.randint(1, 4)}
        request |= {"candidates": rng.sample(list(worth), 200), "n": rng.randint(1, 40)}
        expected = []
        for ad in sorted(request["candidates"], key=worth.get, reverse=True):
            if room_beside(expected, request)(ads[ad]):
                expected.append(ads[ad])
        assert stall.ads(**request) == [ad.id for ad in expected[: request["n"]]]


def test_own_candidates_lose_the_unknown_paused_and_repeated(stall, ads):
    paused = next(ad.id for ad in ads if ad.paused)
    live = [ad.id for ad in ads if not ad.paused][:3]
    found = stall.ads(candidates=[live[0], "nothing", paused, *live, str(live[1])])
    assert sorted(found) == live
    assert stall.ads(candidates=[]) == stall.ads(include={"brands": []}) == []


def test_without_a_click_model_own_candidates_go_by_interest(new_stall):
    model, ads = market(learnt=False)
    stall = new_stall(model)
    stall.did(1, VISIT)
    bought, viewed, other = (
        next(ad.id for ad in ads if ad.category == own and ad.brand == 0 and not ad.paused)
        for own in (7, 2, 0)
    )
    assert stall.ads(candidates=[other, viewed, bought]) == [bought, viewed, other]


def test_a_reranker_orders_the_regressions_best_50_in_one_call(new_stall, stall, reranked):
    stall.did(1, VISIT[:2])
    requests = [{"n": 5}, {"n": 70, "user": 2}]
    best = stall.ask_all([{"n": 50}, requests[1]])
    found = new_stall(reranked[0]).ask_all(requests)
    [shortlist] = reranked[1]
    assert np.array_equal(shortlist.fields, stall.ranked.fields)
    assert shortlist.request.tolist() == [0] * 50 + [1] * 70
    assert 1 / (1 + np.exp(-shortlist.logits)) == pytest.approx(stall.ranked.scores, rel=1e-5)
    assert shortlist.recent.any(axis=(1, 2, 3)).tolist() == [True, False]
    for request, before, after in zip(requests, best, found, strict=True):
        order = sorted(ads_of(before), key=lambda ad: -math.sin(ad + 1))[: request["n"]]
        expected = [math.sin(ad + 1) - 3 for ad in order]
        assert [logit(item.ctr) for item in after.items] == pytest.approx(expected, abs=1e-5)
        assert set(ads_of(after)) == set(order)


def test_contributions_add_up_to_the_logit(new_stall, stall, reranked):
    stall.did(1, VISIT)
    for each, lead in (
        (stall, None),
        (new_stall(reranked[0]), "fm"),
        (new_stall(market(learnt=False)[0]), "interest"),
    ):
        silent, told = each.ask_all([{}, {"explain": True, "n": 500}])
        assert not any(item.why for item in silent.items)
        for item in told.items:
            *largest, other = item.why.contributions
            sizes = [abs(it.value) for it in largest]
            assert (other.feature, sizes) == ("other", sorted(sizes, reverse=True))
            total = other.value + sum(it.value for it in largest)
            assert total == pytest.approx(logit(item.ctr), abs=1e-5)
        assert lead in (None, *(item.why.contributions[0].feature for item in told.items))
        sources = {item.why.source for item in told.items} - {"exploration"}
        assert sources == {"history:category", "history:brand", "popular"}


def test_a_bad_value_spares_the_rest_of_its_batch(stall):
    view = {"behavior": "pv", "category": 2}
    found = stall.ask_all(
        [
            {"id": 0, "min_price": 5, "max_price": 4},
            {"id": 1, "events": [view]},
            {"id": 2, "events": [view, {"behavior": "stare", "category": 2}]},
            {"id": 3, "events": [view | {"time": NOON + 10**6}]},
            {"id": 4},
        ]
    )
    assert [(it.id, len(it.items)) for it in found] == list(enumerate([0, 10, 0, 0, 10]))
    assert "`min_price` is above" in found[0].error
    assert "'stare'" in found[2].error
    assert "$.events[1]" in found[2].error
    assert "more than a day" in found[3].error
    assert [it.id for it in stall.served] == [1, 4]
    assert stall.ask(min_price=1, max_price=0).error


def test_an_exported_list_obeys_filters_and_fatigue(stall, ads):
    listed = [ad.id for ad in ads if not ad.paused][:6]
    items = [{"ad": ad, "ctr": 0.5 / 2**place} for place, ad in enumerate(["gone", *listed])]
    stall.redis.set(stall.keys.top(1), json.dumps({"v": 1, "model": "old", "items": items}))
    stall.did(1, [feedback(NOON, SHOWN, listed[0]), feedback(NOON, DISMISSED, listed[0])])
    found = stall.ask(n=3, exclude={"ads": [listed[2]]}, explain=True)
    assert (found.fallback, found.model) == ("exported", "old")
    assert [(it.ad, it.ctr, it.why.source) for it in found.items] == [
        (listed[place], 0.25 / 2**place, "exported") for place in (1, 3, 4)
    ]
    too_many = {"n": 6, "max_per_category": 2}
    longer, other = stall.ask_all([too_many, too_many | {"user": 2}])
    assert (longer.fallback, len(longer.items), len(other.items)) == ("unknown-user", 6, 6)
    assert stall.ask(n=3, events=[{"behavior": "pv", "category": 2}]).fallback is None


@pytest.mark.parametrize(
    "value", [b"\xff", b"[]", b'{"model":"m","items":[{"ad":1,"ctr":7}]}', b'{"x":' + b"[" * 9999]
)
def test_a_corrupt_exported_list_is_passed_over(stall, value):
    stall.redis.set(stall.keys.top(1), value)
    found = stall.ask(n=1)
    assert (found.fallback, len(found.items)) == ("unknown-user", 1)
