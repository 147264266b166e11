"""Joining clicks to impressions."""

import pytest

from freshrank.core.exposure import CLICKED, DISMISSED, SHOWN
from tests.core.shop import NOON, State, feedback

IMPRESSION = feedback(NOON, SHOWN)
CLICK, LATE_CLICK = feedback(NOON + 1800, CLICKED), feedback(NOON + 1801, CLICKED)
ADOPTED = {"early_clicks": 1, "adopted_clicks": 1}


@pytest.mark.parametrize(
    ("actions", "outcomes"),
    [
        ([IMPRESSION, CLICK], {"clicks": 1}),
        ([CLICK, IMPRESSION], {"clicks": 1, **ADOPTED}),
        ([IMPRESSION, LATE_CLICK], {"late_clicks": 1}),
        ([LATE_CLICK, IMPRESSION], {"late_clicks": 1, **ADOPTED}),
        ([IMPRESSION, CLICK, IMPRESSION, CLICK], {"clicks": 1, "repeated_feedback": 2}),
        ([IMPRESSION, feedback(NOON, CLICKED, request=2)], {"early_clicks": 1}),
        ([IMPRESSION, feedback(NOON, CLICKED, ad=2)], {"early_clicks": 1}),
        ([feedback(NOON + 5, DISMISSED), IMPRESSION, CLICK], {"clicks": 1, "dismissals": 1}),
    ],
)
def test_a_click_joins_its_impression_in_either_order(fold, actions, outcomes):
    [stored], found = fold.many([None], [actions])
    assert found == {"impressions": 1, **outcomes}
    header = State(stored).header
    assert header[["events", "shown", "clicked"]].item() == (0, 1, outcomes.get("clicks", 0))
    assert fold(*([action] for action in actions)) == stored


def test_both_orders_leave_the_same_state(fold):
    assert fold([IMPRESSION, CLICK]) == fold([CLICK, IMPRESSION])


def test_a_full_table_drops_the_oldest_impression_and_keeps_a_dismissal(fold):
    shown = [feedback(NOON + ad, SHOWN, ad) for ad in range(1, 301)]
    state = State(fold([feedback(NOON, DISMISSED, ad=0), *shown]))
    assert sorted(state.exposures["ad"]) == [0, *range(102, 301)]
    assert state.header["shown"] == 300
