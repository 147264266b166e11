"""Uncertain ads get their share, as often as their propensities say."""

import dataclasses
import math
from collections import Counter

import numpy as np
import pytest

from freshrank.core.exposure import DISMISSED, SHOWN
from tests.core.shop import NOON, PV, event, feedback
from tests.requests.market import ADS, ads_of

VISIT = [event(NOON, PV, 2, 3), event(NOON, PV, 7)]
REPORTED = [*VISIT, feedback(NOON, SHOWN, 5)]


def explored(responses):
    return [item for response in responses for item in response.items if item.propensity]


@pytest.mark.parametrize("limits", [{}, {"max_per_category": 5, "max_per_brand": 1}])
def test_each_ad_is_served_as_often_as_its_propensity_says(stall, limits):
    stall.did(1, REPORTED)
    requests = [{"id": f"r{n}"} | limits for n in range(8000)]
    responses, ranked = stall.ask_all(requests), stall.ranked
    chances = set(zip(ranked.ads.tolist(), ranked.propensities.tolist(), strict=True))
    counts = Counter(ranked.ads.tolist())
    assert len(chances) == len(counts) > 10
    assert sum(chance for _, chance in chances) == pytest.approx(10)
    for ad, chance in chances:
        assert abs(counts[ad] - 8000 * chance) <= 4 * math.sqrt(8000 * chance * (1 - chance))
    items = explored(responses)
    for item in items:
        assert item.propensity == pytest.approx(dict(chances)[item.ad], rel=1e-5)
        assert stall.model.catalog.details["shown"][item.ad] < 100
    if not limits:
        assert len(items) / len(ranked.ads) == pytest.approx(0.02, rel=0.1)
    assert stall.ask_all(requests[:200]) == responses[:200]


def test_an_added_ad_that_recall_misses_is_tried_until_it_is_dismissed(new_stall, plain_market):
    model, ads = plain_market
    details, new = model.catalog.details.copy(), ADS - 1
    details["shown"] = np.where(np.arange(ADS) == new, 0, 100)
    catalog = model.catalog._replace(details=details, trained=new)
    stall = new_stall(dataclasses.replace(model, catalog=catalog))
    requests = [{"id": n} for n in range(200)]
    stall.did(1, VISIT)
    assert new not in stall.ads(n=500)
    stall.did(1, REPORTED)
    assert {(it.ad, it.propensity) for it in explored(stall.ask_all(requests))} == {(new, 0.2)}
    without = {"exclude": {"categories": [ads[new].category]}}
    assert not explored(stall.ask_all([it | without for it in requests]))
    stall.did(1, [*REPORTED, feedback(NOON, DISMISSED, new)])
    assert not explored(stall.ask_all(requests))
    assert set(stall.ranked.propensities) == {1}


def test_a_user_with_no_reported_impression_always_gets_the_same_list(stall):
    stall.did(1, VISIT)
    responses = stall.ask_all([{"id": n} for n in range(200)])
    assert len({tuple(ads_of(it)) for it in responses}) == 1
    assert set(stall.ranked.propensities) == {1}
