"""The two logs: 22 days of browsing and 8 of impressions, a part of the users at a time."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from freshrank.core.arrays import DAY, HOUR
from freshrank.producers.simulator.chance import Floats, Ints, cut_into_runs, pick
from freshrank.producers.simulator.world import EVENTS_PER_SESSION, SLOT_SHARES, Events, World

# Midnights in UTC+8: 2017-04-22, 05-06 and 05-14.
START, IMPRESSIONS_START, END = 1_492_790_400, 1_494_000_000, 1_494_691_200

_ROWS_PER_PART = 400_000
_TRAFFIC_BY_HOUR = np.array(
    [34, 15, 8, 5, 4, 5, 12, 23, 32, 42, 48, 47, 47, 52, 52, 53, 51, 45, 44, 55, 69, 83, 82, 58.0]
)
# Broken clocks: their share of the rows, and the range of their timestamps.
_STRAYS = (
    (7.6e-6, -(2**31), 0),
    (1.68e-4, START - 400 * DAY, START),
    (3.83e-5, END, 2_100_000_000),
)


class Impressions(NamedTuple):
    user: Ints
    time: Ints
    ad: Ints
    slot: Ints
    clicked: Ints
    true_ctr: Floats


def parts(world: World) -> list[Ints]:
    """The user ids, shuffled, in parts of about the same number of rows."""
    people = world.population
    order = world.parameters.random("parts").permutation(world.parameters.users)
    rows = np.cumsum((people.events + people.impressions)[order])
    return np.split(order + 1, np.flatnonzero(np.diff(rows // _ROWS_PER_PART)) + 1)


def live_through(world: World, users: Ints, part: int) -> tuple[Events, Impressions]:
    rng = world.parameters.random("history", part)
    owner, lengths = cut_into_runs(world.population.events[users - 1], 1 / EVENTS_PER_SESSION, rng)
    order = rng.permutation(len(owner))
    owner, lengths = owner[order], lengths[order]
    starts = _moments(START, len(owner), rng)
    events = world.browse(users[owner], starts, rng, lengths)
    events = Events(*(column[events.time < END] for column in events))
    impressions = _impressions(world, users, events, rng)
    _break_clocks(events.time, rng, at_least=int(part == 0))
    return events, impressions


def _moments(since: int, count: int, rng: np.random.Generator) -> Ints:
    hours = pick(np.tile(_TRAFFIC_BY_HOUR, (END - since) // DAY), rng.random(count))
    return since + hours * HOUR + rng.integers(HOUR, size=count)


def _impressions(
    world: World, users: Ints, events: Events, rng: np.random.Generator
) -> Impressions:
    # A page shows several ads in the same second and slot.
    owner, sizes = cut_into_runs(world.population.impressions[users - 1], 0.217, rng)
    page_user = users[owner]
    page_time = _moments(IMPRESSIONS_START, len(owner), rng)

    # Most pages load just after one of the user's events. The others open a visit that ends there.
    recent = events.time >= IMPRESSIONS_START
    moments = np.sort(events.user[recent] << 32 | events.time[recent])
    first, last = (np.searchsorted(moments, ids << 32) for ids in (page_user, page_user + 1))
    browsing = (first < last) & (rng.random(len(owner)) < 0.75)
    anchors = moments[rng.integers(first[browsing], last[browsing])] & (2**32 - 1)
    page_time[browsing] = np.minimum(anchors + rng.integers(1, 60, len(anchors)), END - 1)

    page = rng.permutation(np.repeat(np.arange(len(owner)), sizes))
    user, time = page_user[page], page_time[page]
    slot = pick(SLOT_SHARES, rng.random(len(owner)))[page]
    ad = world.target(user, time, rng)
    # No one sees an ad twice in a second: repeats are drawn again, and the last few are left out.
    moment = (owner[page] * (END - START) + time - START) * (world.parameters.ads + 1)
    repeats = _repeats(moment + ad)
    ad[repeats] = world.target(user[repeats], time[repeats], rng)
    shown = ~_repeats(moment + ad)
    user, time, slot, ad = user[shown], time[shown], slot[shown], ad[shown]

    true_ctr = world.click_probability(user, ad, slot, time)
    clicked = (rng.random(len(ad)) < true_ctr).astype(np.int64)
    return Impressions(user, time, ad, slot, clicked, true_ctr)


def _repeats(values: Ints) -> NDArray[np.bool_]:
    repeated = np.ones(len(values), np.bool_)
    repeated[np.unique(values, return_index=True)[1]] = False
    return repeated


def _break_clocks(times: Ints, rng: np.random.Generator, at_least: int) -> None:
    """`at_least` puts every kind of stray into even a small log."""
    if len(times) < 1_000:
        return
    for share, earliest, latest in _STRAYS:
        count = max(at_least, rng.binomial(len(times), share))
        times[rng.integers(len(times), size=count)] = rng.integers(earliest, latest, count)
