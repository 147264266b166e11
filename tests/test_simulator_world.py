"""The world that a closed-loop simulation drives."""

import numpy as np
import pytest

from freshrank.producers.simulator import END, Parameters, World
from freshrank.producers.simulator.chance import Lottery, cut_into_runs

USERS = np.arange(1, 401)


@pytest.fixture
def world():
    return World(Parameters(users=len(USERS), ads=3_000, seed=5))


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def lift_of_last_browsed(world, events, times, rng):
    """The click rate of an ad in each user's last category, over that of another user's ad."""
    categories = events.category[np.cumsum(np.bincount(events.user)[1:]) - 1]
    ads = 1 + world.ads.of_category.draw(categories - 1, rng.random(len(USERS)))
    users, ads = USERS[ads > 0], ads[ads > 0]
    own, other = (world.click_probability(users, ad, 0, times) for ad in (ads, np.roll(ads, 1)))
    return own.mean() / other.mean()


def test_sessions_start_on_time_and_have_the_asked_lengths(world, rng):
    events = world.browse([7, 8, 9], [END, END + 5, END + 10], rng, lengths=[4, 0, 30])
    assert events.user.tolist() == [7] * 4 + [9] * 30
    assert events.time[[0, 4]].tolist() == [END, END + 10]
    assert (np.diff(events.time[4:]) >= 0).all()
    assert set(world.browse(USERS, END, rng).user) == set(USERS)


def test_no_users_give_empty_answers(world, rng):
    assert len(world.browse([], END, rng).time) == 0
    assert len(world.target([], END, rng)) == 0
    assert len(world.click_probability([], [], 0, END)) == 0


def test_interest_fades_to_a_lasting_taste_which_a_shift_removes(world, rng):
    events = world.browse(USERS, END, rng, lengths=3)
    now = lift_of_last_browsed(world, events, END + 60, rng)
    next_month = lift_of_last_browsed(world, events, END + 30 * 86_400, rng)
    world.shift_tastes(USERS, rng)
    shifted = lift_of_last_browsed(world, events, END + 60, rng)
    assert now > 1.3 * next_month
    assert next_month > 1.15 * shifted


def test_a_shift_touches_only_the_given_users(world, rng):
    before = world.click_probability(USERS, 1, 0, END)
    world.shift_tastes(USERS[:100], rng)
    changed = world.click_probability(USERS, 1, 0, END) != before
    assert changed[:100].mean() > 0.8
    assert not changed[100:].any()


def test_the_old_ad_system_beats_showing_its_ads_to_anyone(world, rng):
    users = np.tile(USERS, 50)
    ads = world.target(users, END, rng)
    aimed, shuffled = (world.click_probability(users, ad, 0, END) for ad in (ads, np.roll(ads, 1)))
    assert aimed.mean() > 1.1 * shuffled.mean()


@pytest.mark.parametrize(("user", "ad"), [(0, 1), (401, 1), (1, 0), (1, 3_001)])
def test_unknown_ids_are_refused(world, user, ad):
    with pytest.raises(ValueError, match="ids run from 1 to"):
        world.click_probability(user, ad, 0, END)


def test_a_lottery_draws_by_weight_within_a_group():
    lottery = Lottery(4, np.array([2, 0, 2, 2, 0]), np.arange(5), np.array([1.0, 3, 0, 9, 1]))
    grid = (np.arange(1_000) + 0.5) / 1_000
    for group, expected in enumerate(({1: 750, 4: 250}, {-1: 1_000}, {0: 100, 3: 900})):
        prizes, counts = np.unique(lottery.draw(np.full(1_000, group), grid), return_counts=True)
        assert dict(zip(prizes, counts, strict=True)) == expected


def test_runs_add_up_to_their_rows(rng):
    sizes = rng.integers(0, 6, 500)
    rows, lengths = cut_into_runs(sizes, 0.3, rng)
    assert lengths.min() >= 1
    assert np.array_equal(np.bincount(rows, lengths, len(sizes)), sizes)
