"""Changes applied to a model, with no Kafka."""

import dataclasses
import json
import random

import numpy as np
import pyarrow as pa
import pytest

from freshrank.core import amending
from freshrank.core.amending import Amender
from freshrank.core.catalog import are_paused
from freshrank.core.edits import AD_CHANGES, PROFILE_CHANGES, mark_paused, merge, no_edits
from freshrank.core.features import FIELDS, fill_ad
from freshrank.core.ids import id_key, id_keys
from freshrank.core.jit import lean_kernel
from freshrank.core.linear import new_linear, refresh_ad_logits
from freshrank.core.lookup import find_all
from freshrank.core.model import given_ids
from freshrank.core.portrait import Portraitist
from freshrank.core.profiles import build_profiles, profile_codes, segments
from freshrank.core.rules import rules_from
from freshrank.schemas.tables import PROFILE_FIELDS, PROFILES
from freshrank.stores.changes.parsing import parse_ads, parse_profiles
from tests.core.shop import ADS, DEFAULTS, NOON, Folder, event, shop

AGE = PROFILE_FIELDS.index("age_level")


def record(*lines):
    return "\n".join(map(json.dumps, lines)).encode()


def clicking_shop():
    weights = np.random.default_rng(0).normal(0, 0.1, 4096).astype(np.float32)
    terms = [(), ("ad",), ("category",), ("brand", "price"), ("campaign",)]
    people = [{"user": 1, "age_level": "3", "occupation": "1"}, {"user": 2, "age_level": "4"}]
    profiles, values = build_profiles(pa.Table.from_pylist(people, PROFILES))
    model = dataclasses.replace(
        shop(), linear=new_linear(terms, weights, 0.05), profiles=profiles, profile_values=values
    )
    refresh_ad_logits(model.catalog, model.linear)
    return model


class Process:
    """Takes changes in batches, as a follower does."""

    def __init__(self, trained):
        self.amender = Amender(trained)
        self._ads, self._people = no_edits(AD_CHANGES), no_edits(PROFILE_CHANGES)

    def ads(self, *lines):
        parsed = parse_ads([record(*lines)])
        assert not parsed.rejects
        self._ads = merge(self._ads, [parsed.changes])
        model = self.amender.amend(self._ads, self._people)
        mark_paused(model.catalog.paused, model.catalog.lookup, parsed.changes)
        mark_paused(model.catalog.paused, model.catalog.lookup, self._ads.rows)
        return model

    def people(self, *lines):
        self._people = merge(self._people, [parse_profiles([record(*lines)]).changes])
        return self.amender.amend(self._ads, self._people)


@pytest.fixture
def process():
    return Process(clicking_shop())


def listed(model, axis, id_):
    lists = model.catalog.axes[axis]
    [row] = find_all(lists.lookup, [id_key(id_)])
    return given_ids(model.ad_labels, lists.ads[lists.starts[row] : lists.starts[row + 1]])


@lean_kernel
def _fill(catalog, fields):
    for ad in range(len(fields)):
        fill_ad(catalog, ad, 0, 0, 0.05, fields[ad])


def by_ad(model):
    """All that can be seen of each ad, free of row numbers."""
    catalog, rows = model.catalog, np.arange(len(model.catalog.cards), dtype=np.int32)
    fields = np.zeros((len(rows), len(FIELDS)), np.int32)
    _fill(catalog, fields)
    columns = {
        "category": given_ids(model.axis_labels[0], catalog.cards["category"]),
        "brand": given_ids(model.axis_labels[1], catalog.cards["brand"]),
        "title": model.ad_labels["name"].to_pylist(),
        "price": pa.array(catalog.details["price"], from_pandas=True).to_pylist(),
        "bid": pa.array(catalog.details["bid"], from_pandas=True).to_pylist(),
        "stopped": are_paused(catalog, rows).tolist(),
        "fields": fields.tolist(),
        "logit": catalog.cards["logit"].tolist(),
    }
    ids = given_ids(model.ad_labels, rows)
    return {ids[row]: {name: it[row] for name, it in columns.items()} for row in rows}


def random_change(rng):
    choices = {
        "status": ["active", "paused", "removed"],
        "category": [0, 1, 77, "toys", None],
        "brand": [3, 900, "acme", None],
        "price": [0, 5.5, 2000, None],
        "bid": [0.2, None],
        "title": ["A", "Ü", None],
    }
    names = rng.sample(sorted(choices), rng.choice([1, 1, 2, 4]))
    ad = rng.choice([0, 1, 150, 1199, 5000, 5001, "x", "y", -4])
    return {"ad": ad} | {name: rng.choice(choices[name]) for name in names}


@pytest.mark.parametrize("seed", range(12))
def test_any_batching_gives_what_the_changes_say(seed):
    rng, trained = random.Random(seed), clicking_shop()
    changes = [random_change(rng) for _ in range(rng.choice([8, 40]))]
    before, early, at = by_ad(trained), Process(trained), 0
    while at < len(changes):
        size = rng.randint(1, 4)
        model, at = early.ads(*changes[at : at + size]), at + size
    late = Process(trained).ads(*changes)
    found = by_ad(model)
    assert (found, model.tag) == (by_ad(late), late.tag)
    assert by_ad(trained) == before

    said = {}
    for change in changes:
        said.setdefault(change["ad"], {}).update(change)
    added = {ad for ad, it in said.items() if it.keys() & {"category", "brand", "title"}}
    assert found.keys() == before.keys() | added
    for ad, seen in found.items():
        wanted = before.get(ad, {}) | said.get(ad, {})
        for name in ("category", "brand", "price", "bid", "title"):
            assert seen[name] == wanted.get(name)
        assert seen["stopped"] == (wanted.get("status", "active") != "active")
    assert model.catalog.has_bids == any(it["bid"] is not None for it in found.values())

    kept = [ad for ad in found if said.get(ad, {}).get("status") != "removed"]
    assert sorted(given_ids(model.ad_labels, model.catalog.popular), key=str) == sorted(
        kept, key=str
    )
    for axis, name in enumerate(("category", "brand")):
        assert len(model.catalog.axes[axis].ads) == len(kept)
        for id_ in {found[ad][name] for ad in kept}:
            ads = listed(model, axis, id_)
            assert set(ads) == {ad for ad in kept if found[ad][name] == id_}
            assert ads == listed(late, axis, id_)
    logits = model.catalog.cards["logit"].copy()
    refresh_ad_logits(model.catalog, model.linear)
    assert logits == pytest.approx(model.catalog.cards["logit"], abs=1e-6)


def test_newcomers_take_every_fourth_place_newest_first(process):
    model = process.ads(*({"ad": ad, "category": 0} for ad in (5000, 700, "x")))
    assert listed(model, 0, 0)[:11] == [0, "x", 1, 2, 3, 700, 4, 5, 6, 5000, 7]


def test_a_pause_makes_no_new_model_and_reaches_older_ones(process):
    first = process.amender.model
    second = process.ads({"ad": 3, "price": 1})
    assert process.ads({"ad": 7, "status": "paused"}) is second
    assert are_paused(first.catalog, np.array([6, 7])).tolist() == [False, True]
    assert (first.catalog.details["price"][3], second.tag) == (3.5, first.tag)


def test_a_plan_is_never_misread_by_a_process_that_saw_other_changes():
    trained = shop()
    changes = [{"ad": "bear", "category": "toys"}, {"ad": "rake", "category": "garden"}]
    models = [trained, *(Process(trained).ads(*it) for it in (changes[:1], changes[1:], changes))]
    for planner in models:
        stored = Folder(planner)([event(NOON, category=id_key("toys"))] * 2)
        for reader, has_bear in zip(models, [False, True, False, True], strict=True):
            recall = Portraitist(reader, rules_from(DEFAULTS)).draw(1, stored, NOON).recall
            assert given_ids(reader.ad_labels, recall[:1]) == ["bear" if has_bear else 0]


def test_ads_past_the_limit_wait(monkeypatch):
    monkeypatch.setattr(amending, "MAX_ADDED", 2)
    process = Process(shop())
    model = process.ads(*({"ad": 5000 + n, "category": 1} for n in range(3)))
    assert (len(model.catalog.cards), process.amender.left_out) == (ADS + 2, 1)


def test_profile_changes_reach_codes_and_segments(process):
    trained = process.amender.model.profiles
    process.people({"user": 1, "fields": {"age_level": "4.0"}})
    model = process.people(
        {"user": "new", "fields": {"age_level": 4}},
        {"user": 2, "fields": {"age_level": "teen", "occupation": 1}},
        {"user": 2, "fields": {"occupation": None}},
    )
    one, new, two, nobody = codes = profile_codes(model.profiles, id_keys([1, "new", 2, 9])[0])
    old_one, old_two = old = profile_codes(trained, np.array([1, 2]))
    assert one[AGE] == new[AGE] == old_two[AGE]
    assert np.delete(one, AGE).tolist() == np.delete(old_one, AGE).tolist()
    assert segments(codes)[0] == segments(old)[1] != segments(codes)[2]
    assert (two[AGE] > 2, np.count_nonzero(two), nobody.any()) == (True, 1, False)
    other = Process(clicking_shop()).people({"user": 8, "fields": {"age_level": "teen"}})
    assert profile_codes(other.profiles, np.array([8]))[0, AGE] == two[AGE]


@pytest.mark.parametrize(
    ("parse", "line", "reason"),
    [
        (parse_ads, b'{"ad":1,"prize":2}', "prize"),
        (parse_ads, b'{"ad":1,"price":-1}', "price"),
        (parse_ads, b'{"ad":1,"status":"off"}', "status"),
        (parse_ads, b'{"ad":1,"v":2}', "$.v"),
        (parse_ads, b'{"ad":' + b"9" * 5000 + b"}", "range"),
        (parse_ads, b'{"ad":"\xff"}', "UTF-8"),
        (parse_ads, b'{"ad":1' + b" " * 70_000 + b"}", "longer"),
        (parse_profiles, b'{"user":1,"fields":{"age":2}}', "age"),
        (parse_profiles, b'{"user":1,"fields":{"age_level":"#REF!"}}', "age_level"),
        (parse_profiles, b'{"user_key":99999999999999999999,"before":{}}', "user_key"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_line_is_refused_and_its_neighbours_count(parse, line, reason):
    good = b'{"ad":5}' if parse is parse_ads else b'{"user":5,"fields":{}}'
    parsed = parse([b"\xef\xbb\xbf" + good, b"\r\n".join([good, b"", line, good]), None])
    assert parsed.changes.column(0).to_pylist() == [5, 5, 5]
    assert [(it.record, it.line) for it in parsed.rejects] == [(1, 3), (2, 1)]
    assert reason in parsed.rejects[0].reason
