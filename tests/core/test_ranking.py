"""Ids, the recall set, and the order of an answer when there is no click model."""

import dataclasses

import numpy as np
import pytest

from freshrank.core.ids import NO_ID, id_key, id_keys
from freshrank.core.ranking import KNOWN, QUERY, UNKNOWN, UNREADABLE, Ranker
from freshrank.core.rules import rules_from
from freshrank.core.state import join_states
from tests.core.shop import BUY, DEFAULTS, NOON, PV, event, shop

VISIT = [event(NOON, PV, 2), event(NOON + 9, BUY, 7)]


def rank(model, stored, count):
    queries = np.array([(1, NO_ID, 0, count)] * len(stored), QUERY)
    ranked = Ranker(model, rules_from(DEFAULTS)).rank(queries, join_states(stored), NOON + 60)
    return ranked, np.split(ranked.ads, ranked.starts[1:-1])


def test_an_integer_and_its_digits_are_one_id_and_all_else_differs():
    assert id_key(7) == id_key("7") == 7
    assert id_key(-7) == id_key("-7")
    others = ["007", "7.0", " 7", "\u0667", "{7}", "7:", -7, 2**63, 10**30]
    keys = {id_key(it) for it in others}
    assert len(keys) == len(others)
    assert all(NO_ID < key < 0 for key in keys)


@pytest.mark.parametrize("ids", [[], [1, None, 2**63 - 1], [1, 2**63], [-1, 2], [3, "a", None]])
def test_many_ids_get_the_keys_that_each_gets_alone(ids):
    keys, names = id_keys(ids)
    assert keys.tolist() == [id_key(it) for it in ids]
    assert [None if key == NO_ID else names.get(key, key) for key in keys.tolist()] == ids


def test_500_distinct_ads_come_best_first_led_by_the_purchase(model, fold):
    ranked, [ads] = rank(model, [fold(VISIT)], 500)
    assert len(set(ads)) == len(ads) == 500
    assert ads[0] == 700
    assert {*range(200, 300), *range(700, 800)} <= set(ads)
    assert (np.diff(ranked.scores) <= 0).all()


def test_unknown_and_unreadable_users_get_popular_ads_beside_known_ones(model, fold):
    ranked, lists = rank(model, [fold(VISIT), None, b"not a state", fold(VISIT)], 3)
    assert ranked.standing.tolist() == [KNOWN, UNKNOWN, UNREADABLE, KNOWN]
    popular, own = model.catalog.popular[:3].tolist(), [700, 701, 702]
    assert [ads.tolist() for ads in lists] == [own, popular, popular, own]


def test_a_plan_from_another_version_is_made_again(fold):
    mirrored = shop(lambda kind, number: 34 - 3 * number if kind == "category" else number)
    # Here category 7 is the tenth block of ads, and has another row.
    _, [ads] = rank(dataclasses.replace(mirrored, version="v2"), [fold(VISIT)], 3)
    assert ads.tolist() == [900, 901, 902]
