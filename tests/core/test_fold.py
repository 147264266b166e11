"""How events change a user's interest."""

import itertools
import random

import numpy as np
import pytest

from freshrank.core.ids import NO_ID
from freshrank.core.portrait import Portraitist
from freshrank.core.rules import rules_from
from freshrank.core.update import ACTION, FEEDBACK, UnreadableStateError
from freshrank.schemas.settings import Settings
from freshrank.schemas.settings.live import InterestSettings
from tests.core.oracle import DAY, WEEK, assert_follows
from tests.core.shop import BUY, CART, DEFAULTS, FAV, NOON, PV, Folder, State, event, feedback

REFERENCE = Settings(interest=InterestSettings(rule="reference"))


def random_events(rng, keys):
    """Bursts, equal times, missing keys, and gaps on both sides of a week."""
    span, choices = rng.choice([5, DAY, 3 * WEEK, 60 * WEEK]), [NO_ID, *range(-2, keys - 2)]
    choices = choices[: rng.choice([2, 4, len(choices)])]
    return [
        event(NOON + rng.randrange(span), rng.randrange(4), *rng.choices(choices, k=2))
        for _ in range(rng.choice([1, 2, 3, 10, 300]))
    ]


def split(rng, actions):
    cuts = rng.sample(range(1, len(actions)), rng.randrange(min(len(actions), 30)))
    return [actions[a:b] for a, b in itertools.pairwise([0, *sorted(cuts), len(actions)])]


def categories(model, stored, settings=DEFAULTS):
    """Scores by key, best first."""
    found = Portraitist(model, rules_from(settings)).draw(1, stored, NOON).interests[0]
    return dict(zip(found.keys.tolist(), found.scores.tolist(), strict=True))


def test_any_order_and_any_batch_split_match_the_oracle(fold):
    rng = random.Random(1)
    for _ in range(300):
        events = random_events(rng, keys=40)
        for order in (sorted(events, key=lambda it: it.time), rng.sample(events, len(events))):
            assert_follows(fold(*split(rng, order)), events)


def test_a_batch_split_changes_no_byte_even_when_tables_are_full(fold):
    rng, full = random.Random(2), 0
    for _ in range(100):
        actions = [it._replace(id=rng.randrange(400)) for it in random_events(rng, keys=150)]
        actions += [feedback(NOON + n, rng.choice([1, 2, 4]), n % 250) for n in range(300)]
        rng.shuffle(actions)
        assert fold(*split(rng, actions)) == fold(actions)
        full += len(State(fold(actions)).categories) == 40
    assert full


def test_users_of_one_batch_do_not_affect_each_other(fold):
    rng = random.Random(3)
    logs = [random_events(rng, keys=60) for _ in range(50)]
    assert fold.many([None] * len(logs), logs)[0] == [fold(log) for log in logs]


def test_the_reference_rule_weighs_counts_capped_at_twenty_and_ignores_age(model):
    behaviors = {
        1: [PV] * 25 + [BUY] * 21,
        2: [PV, PV, FAV, CART, BUY],
        3: [CART],
        4: [PV],
    }
    events = [event(NOON + key * DAY, it, key) for key, own in behaviors.items() for it in own]
    scores = categories(model, Folder(model, REFERENCE)(events), REFERENCE)
    assert list(scores) == [1, 2, 3, 4]
    assert list(scores.values()) == pytest.approx([24, 2.4, 0.6, 0.2])


def test_the_default_rule_prefers_the_fresher_of_equal_histories(model, fold):
    events = [event(NOON + day * DAY, FAV, key) for key, day in {1: 0, 2: 6, 3: 3}.items()]
    assert list(categories(model, fold(events))) == [2, 3, 1]


def test_weights_and_half_lives_are_settings(model):
    interest = InterestSettings(
        weights={"look": 1, "keep": 8}, fast_half_life_hours=1, slow_half_life_hours=2
    )
    stored = Folder(model, Settings(interest=interest))(
        [event(NOON, 1, 5), event(NOON + 7200, 0, 5)]
    )
    assert State(stored).interests()[0, 5][2:] == pytest.approx((1 + 8 / 4, 1 + 8 / 2))


def test_a_late_event_counts_with_its_own_time(fold):
    state = State(fold([event(NOON, PV, 5)], [event(NOON - DAY, BUY, 5)]))
    time, counts, fast, _ = state.interests()[0, 5]
    assert (state.header["clock"], time, counts) == (NOON, NOON, [1, 0, 0, 1])
    assert fast == pytest.approx(0.2 + 1.0 / 2)


@pytest.mark.parametrize("place", [0, 3, 6])
def test_a_stray_far_future_time_wipes_nothing(model, fold, place):
    events = [event(NOON + 3600 * n, BUY, n % 3) for n in range(6)]
    stray = event(NOON + 3000 * DAY, PV, 9)
    clean, stored = fold(events), fold(events[:place], [stray], events[place:])
    assert State(stored).interests() == State(clean).interests()
    assert State(stored).header["events"] == 7
    scores = categories(model, stored)
    assert scores.popitem()[0] == 9
    assert scores == pytest.approx(categories(model, clean))


def test_a_second_event_bears_out_a_return_after_months(model, fold):
    old, back = [event(NOON + n, BUY, 1) for n in range(3)], NOON + 90 * DAY
    stored = fold(old, [event(back, PV, 2)], [event(back + 5, PV, 2)])
    assert State(stored).header["clock"] == back + 5
    assert list(categories(model, stored)) == [2, 1]


def test_a_first_event_shows_at_once(model, fold):
    assert list(categories(model, fold([event(NOON, PV, 7)]))) == [7]


def test_a_full_table_keeps_the_strong_and_admits_the_new(fold):
    favorite = [event(NOON + n, BUY, 1) for n in range(10)]
    glances = [event(NOON + 100 + n, PV, 100 + n) for n in range(500)]
    kept = State(fold(favorite, glances)).categories["key"].tolist()
    assert len(kept) == 40
    assert {1, 599} <= set(kept)


@pytest.mark.parametrize(("brand", "saved"), [(2**32 - 1, 16), (2**32, 0), (-5, 0)])
def test_keys_are_stored_short_only_if_all_of_them_fit(fold, brand, saved):
    first, second = event(NOON, PV, 1, 2), event(NOON, PV, 3, brand)
    stored = fold([first], [second])
    state = State(stored)
    assert state.categories["key"].tolist() == [1, 3]
    assert state.brands["key"].tolist() == [2, brand]
    assert len(stored) == 64 + 4 * 24 - saved + state.plan.nbytes
    assert State(fold([first], [second], [second])).brands["counts"].tolist() == [1, 2]


def test_a_million_events_leave_a_bounded_state(fold):
    rng, actions = np.random.default_rng(4), np.zeros(1_001_000, ACTION)
    actions["category"], actions["brand"] = rng.integers(0, 10**6, (2, len(actions)))
    actions["id"] = np.arange(len(actions))
    actions["time"] = NOON + actions["id"]
    actions["kind"][:1000] = FEEDBACK + 1
    stored = fold(actions)
    assert State(stored).header["events"] == 1_000_000
    assert State(stored).header["sizes"][:4].tolist() == [40, 40, 200, 128]
    assert len(stored) <= 6528


def test_an_event_id_counts_once_and_identical_rows_count_each(fold):
    retried, plain = event(NOON, PV, 1, id_=77), event(NOON, PV, 2)
    [stored], outcomes = fold.many([fold([retried])], [[retried, plain, retried, plain]])
    assert outcomes == {"events": 2, "repeated_events": 2}
    assert_follows(stored, [retried, plain, plain])


@pytest.mark.parametrize(("between", "counted"), [(127, 0), (128, 1)])
def test_the_window_is_a_users_last_128_ids(fold, between, counted):
    events = [event(NOON, PV, 1, id_=n) for n in range(1 + between)]
    assert State(fold(events, events[:1])).header["events"] == len(events) + counted


@pytest.mark.parametrize(
    "damage", [lambda it: b"\x02" + it[1:], lambda it: it[:-4], lambda it: it + b"x"]
)
def test_a_value_in_another_format_is_refused_and_not_overwritten(fold, damage):
    value = damage(fold([event(NOON, PV, 1), event(NOON, PV, 2)]))
    with pytest.raises(UnreadableStateError):
        fold.many([value], [[event(NOON)]])
