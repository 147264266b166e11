"""What a user's interest should be, from all their events at once, while no table is full."""

from collections import defaultdict

import pytest

from freshrank.core.ids import NO_ID
from tests.core.shop import State

WEIGHTS = (0.2, 0.4, 0.6, 1.0)
DAY, WEEK = 86_400, 604_800


def assert_follows(stored, events):
    state, counted = State(stored), sorted(events, key=lambda it: it.time)
    *_, runner_up, latest = [0, *(it.time for it in counted)]
    held = counted.pop().time if latest - runner_up > WEEK else 0
    assert state.header["events"] == len(events)
    assert (state.header["held_time"], state.header["clock"]) == (
        held,
        runner_up if held else latest,
    )
    assert state.interests() == _interests(counted)


def _interests(events):
    by_key = defaultdict(list)
    for it in events:
        for axis, key in enumerate((it.category, it.brand)):
            if key != NO_ID:
                by_key[axis, key].append(it)
    return {
        place: (
            own[-1].time,
            [min(sum(it.kind == code for it in own), 20) for code in range(4)],
            _decayed(own, DAY),
            _decayed(own, WEEK),
        )
        for place, own in by_key.items()
    }


def _decayed(events, half_life):
    now = events[-1].time
    score = sum(WEIGHTS[it.kind] * 0.5 ** ((now - it.time) / half_life) for it in events)
    return pytest.approx(score, rel=1e-4)
