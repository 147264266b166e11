"""The learner without Kafka: records, the join, the counts and the lessons."""

import dataclasses
import itertools

import msgspec
import numpy as np
import pytest
from scipy.special import expit

from freshrank.core.ad_counts import AdCounts
from freshrank.core.cold_start import starting_linear
from freshrank.core.descent import LESSON, row_logits
from freshrank.core.features import FIELDS
from freshrank.core.ids import NO_ID
from freshrank.core.linear import weight_indices
from freshrank.schemas.settings.learn import LearnSettings
from freshrank.stores.learnt.follower import Copy
from freshrank.stores.learnt.updates import CHANGE, Update, split
from freshrank.stores.served.records import decode, encode, fields_of
from freshrank.streaming.learner.history import History
from freshrank.streaming.learner.state import Learner
from freshrank.streaming.learner.weights import OnlineWeights
from tests.core.shop import DEFAULTS, event, shop
from tests.core.shop import Folder as Fold
from tests.learning.traffic import NOW, answers, as_read, clicking_shop, feed, rank, report, reports
from tests.streaming.pipeline import changed

SMALL = changed(DEFAULTS, "learn", held_items=10_000, held_impressions=10_000)


@pytest.fixture(scope="module")
def model():
    return clicking_shop()


def counts(learner):
    return {ad: (shown, clicked) for ad, shown, clicked in learner.counts.all().tolist()}


def lessons(learner):
    return learner.weights.scores[["examples", "clicks"]].item()


def test_a_record_gives_back_the_fields_as_scored_and_fits_a_broker(model):
    users = np.arange(60)
    served, (_, ranked) = answers(model, users, "x/a", 500), rank(model, users, 500)
    assert max(map(len, encode(served))) < 1_000_000
    parts = as_read(served)
    assert len(parts) > 1
    assert {(part.version, part.arm) for part in parts} == {("v1", "x/a")}
    rows = [fields_of(np.repeat(it.requests, it.requests["items"]), it.items) for it in parts]
    assert np.array_equal(np.concatenate(rows), ranked.fields)


def test_a_damaged_record_is_refused(model):
    [good] = encode(answers(model, [1, 2]))
    fields = msgspec.msgpack.decode(good)
    edits = [{"v": 2}, {"layout": 1}, {"items": b""}, {"requests": b"abc"}, {"arm": "a" * 101}]
    for value in [None, b"{}", good[:-1], *(msgspec.msgpack.encode(fields | it) for it in edits)]:
        with pytest.raises(ValueError, match=r"\w"):
            decode(value)


def test_the_three_records_of_a_click_join_in_any_order_and_once(model):
    served = answers(model, [7], "x/a")
    ad = int(served.items["ad"][2])
    steps = [served, [report(7, ad, "impression")], [report(7, ad, "click", NOW + 1800)]]
    for order in itertools.permutations(steps):
        learner = feed(Learner(SMALL, model, 0), *order, *order)
        assert (lessons(learner), counts(learner)) == ((1, 1), {ad: (1, 1)})
        assert learner.joins["repeated_feedback"] == 2
        assert np.sum(learner.arms.sums()["x/a"], axis=0).tolist() == [1, 1, 1]


def test_late_orphan_and_unserved_clicks_teach_nothing(model):
    served = answers(model, [7])
    first, second = served.items["ad"][:2].tolist()
    late = [report(7, first, "impression"), report(7, first, "click", NOW + 1801)]
    unserved = [report(8, 999, "impression"), report(8, 999, "click")]
    learner = feed(Learner(SMALL, model, 0), served, [*late, report(7, second, "click"), *unserved])
    assert (lessons(learner), counts(learner)) == ((1, 0), {first: (1, 0), 999: (1, 1)})
    assert (learner.joins["late_clicks"], learner.joins["early_clicks"]) == (1, 1)


def test_feedback_joins_an_anonymous_request(model):
    served = answers(model, [NO_ID], requests=[5])
    line = report(42, served.items["ad"][0], "impression", request=5)
    assert lessons(feed(Learner(SMALL, model, 0), served, [line])) == (1, 0)


def test_what_training_counted_is_not_counted_again(model):
    served = answers(model, [7])
    ad = int(served.items["ad"][0])
    replayed = [report(1, 998, "impression", NOW - 1), report(1, 998, "click", NOW)]
    lines = [*replayed, report(1, 999, "impression", NOW), report(7, ad, "impression", NOW - 1)]
    assert counts(feed(Learner(SMALL, model, NOW), lines, served)) == {999: (1, 0), ad: (1, 0)}


def test_a_new_version_starts_afresh_and_keeps_only_counts_that_it_lacks(model):
    served, newer = answers(model, [7], "x/a"), dataclasses.replace(model, version="v2")
    ad = int(served.items["ad"][0])
    lines = [report(7, ad, "impression"), report(1, 999, "impression", NOW + 10)]
    learner = feed(Learner(SMALL, model, 0), served, lines)
    learner.switch(newer, NOW + 5)
    feed(learner, [report(7, ad, "click")])
    assert (lessons(learner), counts(learner)) == ((0, 0), {999: (1, 0)})
    assert np.sum(learner.arms.sums()["x/a"], axis=0).tolist() == [1, 1, 1]
    learner.switch(model, 0)
    assert counts(learner) == {999: (1, 0), ad: (1, 1)}


def test_full_rings_keep_the_newest_and_an_impression_outlasts_its_answer(model):
    first, flood = answers(model, [0, 1]), answers(model, np.arange(2, 4000))
    early = reports(first, "impression")
    learner = feed(Learner(SMALL, model, 0), first, early[:4], flood, early[4:])
    feed(learner, reports(first, "click"), reports(flood, "impression")[-8:])
    assert lessons(learner) == (4 + 8, 4)


def test_old_rows_expire_and_a_rebuild_starts_after_them(model):
    learner, served = Learner(SMALL, model, 0), answers(model, [1])
    history = History(learner.table, 3600, {"lane": 0})
    feed(learner, served, reports(served, "impression"))
    for offset, clock in enumerate([100, 3000], 1):
        history.passed(clock, {"lane": offset})
    assert history.starts() == ({"lane": 0}, {"lane": 0})
    history.passed(4000, {"lane": 3})
    assert history.starts() == ({"lane": 3}, {"lane": 3})
    assert lessons(feed(learner, reports(served, "click"))) == (4, 0)


def test_counts_and_updates_survive_growth_and_splitting():
    rng, counted = np.random.default_rng(0), AdCounts()
    ads = rng.integers(-40_000, 40_000, 200_000)
    for part in np.array_split(ads, 7):
        counted.add(part, np.ones(len(part), bool), part % 2 == 0)
    changes = np.zeros(100_000, CHANGE)
    changes["place"], changes["change"] = np.arange(100_000), rng.random(100_000)
    parts = list(split(Update(1, 1, 1, "v", True, changes.tobytes(), counted.all().tobytes())))
    assert max(len(msgspec.msgpack.encode(part)) for part in parts) < 1_000_000
    copy = Copy(parts[0])
    for part in parts[1:]:
        assert copy.partial
        copy.apply(part)
    keys, times = np.unique(ads, return_counts=True)
    expected = zip(keys.tolist(), times.tolist(), (times * (keys % 2 == 0)).tolist(), strict=True)
    assert (sorted(copy.counts.all().tolist()), copy.partial) == (list(expected), False)
    assert np.array_equal(copy.changes[:100_000], changes["change"])


def new_weights(model):
    return OnlineWeights(model.linear, model.catalog.details["shown"].sum(), LearnSettings())


def teach(weights, fields, shown, clicked, tested=None):
    batch = np.empty(len(fields), LESSON) if tested is None else tested.copy()
    batch["shown"], batch["clicked"] = shown, clicked
    if tested is None:
        batch["live"] = np.nan
    weights.learn(fields, batch)
    return batch


def predicted(model, weights, fields):
    linear, (changes, _) = starting_linear(model.linear), weights.saved()
    values = linear.weights.copy()
    values[changes["place"]] += changes["change"]
    return expit(row_logits(values, weight_indices(linear, fields)))


def random_fields(rng, rows):
    return rng.integers(4, size=(rows, len(FIELDS)), dtype=np.int32)


def test_clicks_that_come_later_leave_the_rate_unbiased(model):
    rng, weights, waiting = np.random.default_rng(0), new_weights(model), []
    for _ in range(600):
        fields = random_fields(rng, 200)
        clicked, tested = rng.random(200) < 0.2, teach(weights, fields, 1, 0)
        waiting.append((fields[clicked], 0, 1, tested[clicked]))
        if len(waiting) > 5:
            teach(weights, *waiting.pop(0))
    assert predicted(model, weights, random_fields(rng, 2000)).mean() == pytest.approx(0.2, 0.04)


def test_a_burst_of_clicks_after_all_its_impressions_does_not_overshoot(model):
    rng, weights = np.random.default_rng(0), new_weights(model)
    fields = random_fields(rng, 50_000)
    clicked, tested = rng.random(50_000) < 0.08, teach(weights, fields, 1, 0)
    teach(weights, fields[clicked], 0, 1, tested[clicked])
    assert predicted(model, weights, fields).mean() < 0.15


def test_serving_falls_back_while_online_is_worse_and_returns(model):
    rng, weights, states = np.random.default_rng(0), new_weights(model), []
    offline = new_weights(model)
    fields = random_fields(rng, 2000)
    truth = predicted(model, offline, fields)
    teach(weights, fields, 1, rng.random(2000) < truth)
    changes, squares = weights.saved()
    changes["change"] += 0.03
    weights.restore(changes, squares + 5000, weights.scores.copy(), True)
    for chance in (truth, 3 * truth):
        teach(weights, fields, 1, rng.random(2000) < chance)
        states.append(weights.online)
    teach(weights, fields, 1, rng.random(2000) < 3 * truth)
    assert (states[0], weights.online) == (False, True)


def test_impressions_without_any_clicks_do_not_take_over(model):
    weights = new_weights(model)
    teach(weights, random_fields(np.random.default_rng(0), 5000), 1, 0)
    assert (weights.online, "clicks are not" in weights.reason()) == (False, True)


def test_untrained_weights_rank_by_interest_and_must_earn_their_place():
    cold, rng = shop(), np.random.default_rng(0)
    state = Fold(cold)([event(NOW - 9, category=3), *[event(NOW - 9, 3, category=5)] * 3])
    linear = starting_linear(cold.linear)
    unknown = np.full(len(cold.catalog.cards), np.nan, np.float32)
    started = dataclasses.replace(cold, linear=linear._replace(ad_logits=unknown))
    assert set(rank(started, [1], 5, [state])[1].ads // 100) == {5}

    weights, fields = new_weights(cold), random_fields(rng, 20_000)
    by_interest = predicted(cold, weights, fields) / 4  # the right order, at another overall rate
    teach(weights, fields, 1, rng.random(20_000) < by_interest)
    assert not weights.online
    cheap = fields[:, FIELDS.index("price")] == 0
    teach(weights, fields, 1, rng.random(20_000) < by_interest * (1 + 5 * cheap))
    assert weights.online


def test_an_entry_that_takes_the_place_of_one_just_clicked_counts_once(model):
    learner = Learner(SMALL, model, 0)
    feed(learner, [report(user, 1, "impression") for user in range(10_000)])
    feed(learner, [report(0, 1, "click"), report(10_000, 2, "impression")])
    assert counts(learner)[2] == (1, 0)
