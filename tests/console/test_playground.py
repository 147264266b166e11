"""The playground, the health page and the demo's traffic, with a real stream behind them."""

import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import msgspec
import pytest
from playwright.sync_api import expect

from freshrank.cli.demo.traffic import Traffic
from freshrank.producers.simulator import Parameters, World
from freshrank.schemas.messages import Event
from freshrank.stores.experiment_reports import reports
from freshrank.stores.experiments import ExperimentStore
from freshrank.streaming.job import stream
from tests.console.stock import HUGE, MARKUP
from tests.streaming.pipeline import eventually, read, send, stored, views


@pytest.fixture(scope="module", autouse=True)
def streaming(site, spark):
    over = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        job = pool.submit(stream, site.settings, lambda _: None, stopping=over.is_set)
        try:
            track(site, Event("first", "pv", category=0))
            yield
        finally:
            over.set()
        job.result()


def track(site, event):
    send(site.settings, [msgspec.json.encode(event)])
    eventually(lambda: stored(site.settings, event.user)[0])


def press(page, label, outcome):
    page.get_by_role("button", name=label, exact=True).press("Enter")
    expect(page.locator(".delay.measured")).to_contain_text(outcome)


def test_an_invented_user_acts_and_every_step_follows(site, visit):
    page = visit("playground")
    expect(page.get_by_label("User id")).to_have_value("first")
    page.get_by_role("button", name="Invent a user").click()
    ranked, interest = (page.get_by_role("region", name=it) for it in ("Ranked ads", "Interest"))
    expect(interest).to_contain_text("No interest yet")
    expect(ranked).to_contain_text("A new user.")
    expect(ranked).to_contain_text("No click model.")
    user = page.get_by_label("User id").input_value()

    page.get_by_role("button", name="Categories").click()
    page.get_by_role("searchbox").fill("LAMP")
    expect(page.locator(".shop li")).to_have_count(1)
    press(page, "Buy Lamps", "Bought Lamps")
    expect(interest.locator(".bar").first).to_contain_text("Lamps")
    expect(page.locator(".shares li").filter(has_text="Lamps")).to_have_count(1)
    expect(ranked.locator(".ad").first).to_contain_text("Lamps")
    expect(ranked.locator(".reasons")).to_contain_text("a category that the user has browsed")
    total, *legs = map(int, re.findall(r"(\d+) ?ms", page.inner_text(".delay").replace(",", "")))
    assert (len(legs), total) == (3, pytest.approx(sum(legs), abs=2))
    [view] = views(site.settings, user)
    assert (view.events, view.categories[0].id) == (1, 3)
    expect(page.locator(".cells i")).to_have_count(len(view.recall))

    first, second = ranked.locator(".named b").all_inner_texts()[:2]
    press(page, f"Click {second}", f"Clicked {second}")
    press(page, f"Dismiss {first}", f"Dismissed {first}")
    assert first not in ranked.locator(".named b").all_inner_texts()
    assert page.evaluate("document.activeElement.ariaLabel").startswith("Dismiss ")
    [view] = views(site.settings, user)
    assert (view.impressions, view.clicks) == (2, 1)


def test_markup_in_a_title_a_name_or_an_id_stays_text(site, visit):
    page, user = visit("playground"), "<script>alert(1)</script>&a=#b"
    expect(page.locator(".ad")).to_have_count(8)
    page.get_by_label("User id").fill(user)
    page.keyboard.press("Enter")
    expect(page.get_by_role("region", name="Ranked ads")).to_contain_text("A new user.")
    page.get_by_role("searchbox").fill("<img")
    expect(page.locator(".shop .named b")).to_have_text([MARKUP])
    press(page, f"Cart {MARKUP}", MARKUP)
    expect(page.locator(".bar").first).to_contain_text("<i>Cribs</i>")
    assert page.locator("main img, main script, .named i").count() == 0
    assert page.title() == "Playground · freshrank"
    sent = [msgspec.json.decode(it.value) for it in read(site.settings, "events")]
    assert [int(it["ad"]) for it in sent if it["user"] == user] == [HUGE]

    page.reload()
    expect(page.get_by_label("User id")).to_have_value(user)


def test_a_user_of_a_replayed_log_goes_on_from_its_end(site, visit):
    track(site, Event("of-2017", "buy", 1_500_000_000, category=5))
    page = visit("playground?user=of-2017")
    page.get_by_role("searchbox").fill("maker 7 article 107")
    press(page, "View Article 107", "Viewed Article 107")
    [view] = views(site.settings, "of-2017")
    assert [it.id for it in view.categories] == [5, 1]


def test_a_new_page_shows_the_health_of_before_it_was_opened(site, visit):
    send(site.settings, [b"not an event"])
    opened, page = time.time(), visit("health")
    expect(page.get_by_role("region", name="Dead letters").locator(".readings b")).to_have_text("1")
    expect(page.locator("#standing")).to_contain_text("Live")
    expect(page.locator("#standing")).to_contain_text("Simulated")
    for title in ("Freshness", "Latency"):
        expect(page.get_by_role("region", name=title).locator(".line").first).to_be_attached()

    chart = page.get_by_role("region", name="Dead letters")
    for _ in range(int(time.time() - opened) // 5 + 2):
        chart.get_by_role("group").press("ArrowLeft")
    expect(chart.locator(".readings b")).to_have_text("0")


def test_the_demos_traffic_spares_its_user_and_feeds_the_experiment(site):
    world, over = World(Parameters(users=3, ads=1000)), threading.Event()
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(Traffic(world, site.settings, spared="2").run, over)
        try:
            eventually(lambda: running.done() or _impressions(site, "more-exploration"))
        finally:
            over.set()
    running.result()
    ExperimentStore(site.settings).stop()
    first, spared, third = views(site.settings, 1, 2, 3)
    assert first.events + third.events > 0
    assert spared.events == spared.impressions == 0


def _impressions(site, name):
    named = (it for it in reports(site.settings) if it.experiment.name == name)
    return sum(arm.impressions for report in named for arm in report.arms)
