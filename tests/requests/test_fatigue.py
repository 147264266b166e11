"""What a user is tired of stays out of every list."""

import random
from collections import Counter

import pytest

from freshrank.core.arrays import DAY, HOUR
from freshrank.core.exposure import CLICKED, DISMISSED, SHOWN
from freshrank.core.features import FIELDS
from freshrank.core.portrait import Portraitist
from freshrank.core.rules import rules_from
from freshrank.schemas.errors import UserError
from tests.core.shop import BUY, NOON, PV, event, feedback
from tests.requests.market import CAMPAIGNS, NOW, ads_of

VISIT = [event(NOON, PV, 2), event(NOON, PV, 7)]


def shown(ad, *times):
    return [feedback(time, SHOWN, ad, request=time) for time in times]


def is_tired(showings, now, fatigue):
    """Showings are (time, what the user did)."""
    times = [time for time, _ in showings]
    clicked = max((time for time, did in showings if did == CLICKED), default=0)
    rest, period = fatigue.rest_hours * HOUR, fatigue.cap_hours * HOUR
    unclicked = sum(time > clicked and max(times) - time < rest for time in times)
    return (
        any(did == DISMISSED for _, did in showings)
        or (unclicked >= fatigue.unclicked and now - max(times) < rest)
        or sum(now - time < period for time in times) >= fatigue.ad_cap
    )


def test_random_feedback_bars_what_the_rules_say(new_stall):
    stall = new_stall(fatigue={"ad_cap": 4, "rest_hours": 20.0}, select={"explore_share": 0.0})
    rng, outcomes = random.Random(3), Counter()
    stall.did(1, VISIT)
    liked = stall.ads(n=25)
    portraitist = Portraitist(stall.model, rules_from(stall.settings))
    for _ in range(40):
        actions, past = [*VISIT], {ad: [] for ad in liked}
        for request in range(rng.randrange(200)):
            ad, time = rng.choice(liked), NOON + rng.randrange(2 * DAY)
            did = rng.choices([None, CLICKED, DISMISSED], [70, 28, 2])[0]
            past[ad].append((time, did))
            actions += [feedback(time, kind, ad, request) for kind in (SHOWN, did) if kind]
        rng.shuffle(actions)
        stored, now = stall.did(1, actions), NOON + 2 * DAY + rng.randrange(DAY)
        tired = {
            ad for ad, own in past.items() if own and is_tired(own, now, stall.settings.fatigue)
        }
        outcomes.update(ad in tired for ad in liked)
        assert set(stall.ads(time=now, candidates=liked, n=25)) == set(liked) - tired
        recall = portraitist.draw(1, stored, now).recall.tolist()
        assert (len(recall), tired & set(recall)) == (500, set())
        assert set(stall.ads(time=now, n=500)) == set(recall)
    assert min(outcomes.values()) > 100


def test_by_default_three_unclicked_impressions_rest_an_ad_for_a_day(stall):
    stall.did(1, VISIT)
    [ad] = stall.ads(n=1)
    stall.did(1, [*VISIT, *shown(ad, NOON, NOON + 1)])
    assert ad in stall.ads(n=500)
    stall.did(1, [*VISIT, *shown(ad, NOON, NOON + 1, NOON + 2)])
    assert ad not in stall.ads(n=500, time=NOON + 1 + DAY)
    assert ad in stall.ads(n=500, time=NOON + 2 + DAY)


def test_a_campaigns_cap_counts_the_list_itself(new_stall, ads):
    stall = new_stall(fatigue={"campaign_cap": 3})
    seen = [ad.id for ad in ads if ad.campaign == 0][:3] + [
        ad.id for ad in ads if ad.campaign == 1
    ][:2]
    stall.did(1, VISIT + [action for ad in seen for action in shown(ad, NOON)])
    counts = Counter(ads[ad].campaign for ad in stall.ads(n=200))
    assert counts == {1: 1} | dict.fromkeys(range(2, CAMPAIGNS), 3)
    assert len(stall.ads(n=200, time=NOON + DAY)) == 3 * CAMPAIGNS


def test_a_purchase_damps_its_category_for_a_while(new_stall, stall, ads):
    damping = new_stall(fatigue={"purchase_factor": 0.2, "purchase_hours": 1.0})
    damping.did(1, [*VISIT, event(NOON + 1, BUY, 7)])
    usual, damped = stall.ask(n=500), damping.ask(n=500)
    worth = {it.ad: it.ctr * (0.2 if ads[it.ad].category == 7 else 1) for it in usual.items}
    assert ads_of(usual) != ads_of(damped)
    assert [worth[ad] for ad in ads_of(damped)] == pytest.approx(sorted(worth.values())[::-1])
    assert {it.ad: it.ctr for it in damped.items} == {it.ad: it.ctr for it in usual.items}
    assert damping.ask(n=500, time=NOW + HOUR) == stall.ask(n=500, time=NOW + HOUR)
    with pytest.raises(UserError, match="purchase_behavior"):
        new_stall(fatigue={"purchase_factor": 0.2, "purchase_behavior": "order"})


def test_the_spending_level_follows_the_prices_of_clicked_ads(new_stall):
    stall = new_stall()
    by_price = stall.model.catalog.details["price"].argsort().tolist()  # those with none come last
    cheap, dear = by_price[0], by_price[len(by_price) * 9 // 10]

    def spending(*clicked):
        clicks = [feedback(NOON, CLICKED, ad, request=NOON) for ad in clicked]
        stall.did(1, [*VISIT, *shown(cheap, NOON), *shown(dear, NOON), *clicks])
        stall.ask()
        return stall.ranked.fields[0, FIELDS.index("spending")]

    assert 0 == spending() < spending(cheap) < spending(cheap, dear) < spending(dear)
