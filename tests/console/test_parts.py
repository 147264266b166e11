"""Searching, sampling and the learner's status, with no browser."""

from types import SimpleNamespace

import pytest

from freshrank.schemas.settings import Settings
from freshrank.schemas.settings.learn import LearnSettings
from freshrank.serving.console.history import Reading, sample
from freshrank.serving.console.results import learning
from freshrank.serving.console.things import search
from freshrank.serving.metrics import Totals
from freshrank.stores.health import Health
from tests.console.stock import named_shop, write_learning
from tests.core.shop import shop


def found(model, kind, text):
    things, total = search(model, kind, text)
    return [it.id for it in things], total


def test_every_word_must_be_in_the_title_the_category_or_the_brand():
    model = named_shop()
    assert found(model, "ad", "tents  MAKER 49") == ([149, 199], 2)
    assert found(model, "ad", "")[1] == 1200
    assert found(model, "ad", ".*") == ([], 0)
    assert found(model, "category", "te") == ([1, 5, 8], 3)


def test_an_exact_id_leads_and_text_ids_stand_in_for_names():
    assert found(named_shop(), "ad", "700")[0] == [700]
    assert found(named_shop(), "ad", "70")[0][0] == 70
    assert found(shop(), "brand", " 7 ") == ([7], 1)
    spelt = shop(lambda kind, number: f"{kind}-{number}")
    assert found(spelt, "category", "Y-11") == (["category-11"], 1)


def reading(time, requests=0, fallbacks=0, latencies=(0, 0, 0), problems=(), **counts):
    health = Health(time, counts=counts, problems=dict.fromkeys(problems, "away"))
    return Reading(health, Totals(requests, fallbacks, 0, (0.001, 0.003), list(latencies)))


def test_a_sample_is_what_changed_since_the_last():
    oldest = reading(0, events=5, impressions=100, clicks=50)
    before = reading(55, 10, 10, (10, 0, 0), events=100, impressions=290, clicks=60)
    now = reading(60, 30, 15, (10, 20, 0), events=150, impressions=300, clicks=60, dead_letters=2)
    it = sample(oldest, before, now)
    assert (it.events, it.feedback, it.requests, it.fallback_share) == (10, 2, 4, 0.25)
    assert (it.click_rate, it.dead_letters, it.latency_p50) == (0.05, 2, pytest.approx(0.002))


def test_an_outage_or_an_emptied_redis_leaves_a_gap_and_no_spike():
    full, away = reading(0, events=1000), reading(5, problems=["redis"])
    assert sample(full, full, away).dead_letters is None
    for before, now in (
        (full, away),
        (away, reading(10, events=1000)),
        (full, reading(5, events=3)),
    ):
        assert sample(full, before, now).events is None


@pytest.mark.parametrize(
    ("own", "clicks", "serving", "because"),
    [
        ({}, True, "online", "they do better"),
        ({"serve": False}, True, "offline", "learn.serve"),
        ({"enabled": False}, False, "interest", "learn.enabled"),
    ],
)
def test_online_weights_are_shown_as_serving_only_if_this_worker_uses_them(
    tmp_path, own, clicks, serving, because
):
    settings = Settings(home=str(tmp_path), learn=LearnSettings(**own))
    write_learning(settings, "v1-000000", {})
    status = learning(settings, SimpleNamespace(current=lambda: named_shop(clicks)))
    assert status.serving == serving
    assert because in status.reason
