"""A request's own events count at once, and once."""

import random

import pytest

from freshrank.core.ids import NO_ID
from tests.core.shop import NOON, PV, event
from tests.requests.market import NOW

BEHAVIORS = ("pv", "fav", "cart", "buy")


def told(action, timed=True):
    fields = {"behavior": BEHAVIORS[action.kind], "category": action.category}
    fields |= {"brand": action.brand, "time": action.time if timed else None}
    return fields | {"id": None if action.id == NO_ID else action.id}


@pytest.mark.parametrize("with_ids", [True, False])
def test_the_answer_is_the_same_however_far_the_stream_has_come(stall, with_ids):
    rng = random.Random(4)
    for user in range(10, 20):
        actions = [
            event(NOON + n, *(rng.randrange(4) for _ in range(3)), n if with_ids else NO_ID)
            for n in range(rng.randint(1, 25))
        ]
        asking = {"user": user, "n": 30, "events": list(map(told, actions))}
        found = [stall.ask(**asking)]
        for applied in range(1, len(actions) + 1):
            stall.did(user, actions[:applied])
            found.append(stall.ask(**asking))
        assert found == [stall.ask(user=user, n=30)] * len(found)


def test_an_anonymous_visitor_is_ranked_as_a_user_who_did_the_same(stall, ads):
    ad = ads[0]
    stall.did(1, [event(NOW, PV, ad.category, ad.brand)])
    view = {"behavior": " PV", "ad": ad.id, "id": "e"}
    visitor, stranger = stall.ask_all([{"user": None, "events": [view, view]}, {"user": None}])
    assert (visitor.user, visitor.fallback, stranger.fallback) == (None, None, "unknown-user")
    assert visitor.items == stall.ask().items != stranger.items


def test_an_event_with_no_id_or_time_counts_unless_the_state_has_just_had_it(stall):
    view = event(NOON, PV, 2, 3)
    stall.did(1, [view])
    events, later = [told(view, timed=False)], NOON + 1801
    assert stall.ask(events=events) == stall.ask()
    again = stall.ask(events=events, time=later)
    assert again != stall.ask(time=later)
    stall.did(1, [view, view._replace(time=later)])
    assert again == stall.ask(time=later)
