"""Keys, models, experiments and outages. No stream runs here."""

import numpy as np
import pytest
from playwright.sync_api import expect

from freshrank.core.experiments import GROUPS
from freshrank.schemas.experiments import Arm
from freshrank.stores.experiments import ExperimentStore
from freshrank.stores.models import ModelStore
from tests.api.workers import call, post
from tests.console.conftest import ADMIN_KEY, API_KEY
from tests.console.stock import write_learning


def enter_key(page, key):
    page.get_by_label("API key or admin key").fill(key)
    page.keyboard.press("Enter")


def test_the_page_asks_for_a_key_and_each_opens_what_it_should(visit):
    page = visit("health", key=None, statuses=(401, 403))
    enter_key(page, "wrong")
    expect(page.locator("main")).to_contain_text("does not know that key")
    page.get_by_role("button", name="Enter a key").click()
    enter_key(page, API_KEY)
    expect(page.get_by_role("region", name="Throughput")).to_be_visible()
    page.get_by_role("link", name="Playground").click()
    expect(page.locator("main")).to_contain_text("needs the admin key")
    page.get_by_role("button", name="Change the key").click()
    enter_key(page, ADMIN_KEY)
    expect(page.locator(".ad")).to_have_count(8)
    assert page.evaluate("[localStorage.length, document.cookie]") == [0, ""]


def test_the_policy_allows_nothing_inline_and_nothing_from_elsewhere(site):
    policy = call(site.url, "/").headers["content-security-policy"]
    sources = {word for rule in policy.split("; ") for word in rule.split()[1:]}
    assert sources == {"'none'", "'self'", "'script'"}
    assert policy.startswith("default-src 'none'")
    assert "require-trusted-types-for 'script'" in policy


def test_a_version_is_read_promoted_and_rolled_back(site, visit, request):
    page, store = visit("models"), ModelStore(site.settings)
    request.addfinalizer(lambda: store.promote(site.plain))
    expect(page.get_by_role("row").filter(has_text=site.clicking)).to_contain_text("0.3000+0.0500")
    page.get_by_role("button", name=f"Report: {site.clicking}").click()
    report = page.frame_locator("iframe")
    expect(report.locator("body")).to_contain_text("0.625")
    expect(report.locator("h1")).to_have_css("font-size", "30px")
    page.keyboard.press("Escape")

    promote = page.get_by_role("button", name=f"Promote: {site.clicking}")
    promote.click()
    page.get_by_role("button", name="Cancel").click()
    assert store.live_version() == site.plain
    promote.click()
    page.get_by_role("dialog").get_by_role("button", name="Promote").click()
    expect(page.locator("#standing")).to_contain_text(site.clicking)
    assert store.history() == [site.clicking, site.plain]

    playground = visit("playground?user=nobody")
    expect(playground.locator(".ad .score").first).to_have_text("4.7%")
    expect(playground.locator(".reasons li")).to_have_text(["Hour of day−1.50"])  # noqa: RUF001

    admin = {"Authorization": f"Bearer {ADMIN_KEY}".encode()}
    assert post(site.url, "/v1/models/rollback", {"version": site.clicking}, admin).status == 409
    page.get_by_role("button", name=f"Roll back: {site.plain}").click()
    page.get_by_role("dialog").get_by_role("button", name="Roll back").click()
    expect(page.locator("main")).to_contain_text(f"{site.plain} is live.")
    assert store.live_version() == site.plain
    expect(playground.locator(".ranked")).to_contain_text("No click model.")


def test_experiments_show_their_intervals_verdicts_and_skew(site, visit):
    page = visit("experiments")
    expect(page.locator("main")).to_contain_text("No experiment yet")
    store, rng, sums = ExperimentStore(site.settings), np.random.default_rng(0), {}
    for name, users in (("uneven", (10, 14)), ("even", (10, 10))):
        store.start(name, [Arm("old"), Arm("new", settings={"fatigue.unclicked": 2})])
        for label, count, rate in zip(store.stop().labels, users, (0.05, 0.1), strict=True):
            sums[label] = [[count, 100, int(it)] for it in rng.binomial(100, rate, GROUPS)]
    write_learning(site.settings, site.plain, sums)

    even = page.get_by_role("region", name="even", exact=True)
    expect(even).to_contain_text("new has a higher click rate")
    rate = sum(clicks for *_, clicks in sums["even/new"]) / (100 * GROUPS)
    expect(even.get_by_role("row").filter(has_text="Winner")).to_contain_text(f"{rate:.1%}"[:3])
    old, new = (it.bounding_box() for it in even.locator(".interval i").all())
    assert old["x"] < old["x"] + old["width"] < new["x"]
    uneven = page.get_by_role("region", name="uneven")
    expect(uneven).to_contain_text("The split is skewed.")
    expect(uneven).not_to_contain_text("Winner")

    page.get_by_role("link", name="Models").click()
    for text in ("learnt online", "4,321", "0.1912", "0.2034"):
        expect(page.get_by_role("region", name="Online learning")).to_contain_text(text)


def test_a_missing_stream_and_a_missing_redis_are_named(site, visit):
    page = visit("playground?user=patient", statuses=(503,))
    expect(page.locator("#notices")).to_contain_text("The stream is not running")
    page.get_by_role("button", name="View Article 0").click()
    expect(page.locator(".delay")).to_contain_text("Sent, but not applied yet")
    with site.redis.cut():
        expect(page.locator("#notices")).to_contain_text("Redis is away")
        expect(page.locator(".ranked")).to_contain_text("A fallback.")
        expect(page.locator(".ad")).to_have_count(8)
    expect(page.locator(".interests")).to_contain_text("No interest yet")
    expect(page.locator("#notices")).not_to_contain_text("Redis is away")


def test_a_user_who_cannot_be_loaded_shows_nothing_of_the_one_before(visit):
    page = visit("playground?user=before", statuses=(400,))
    expect(page.locator(".person dd")).to_have_text(["0", "0", "0"])
    page.get_by_label("User id").evaluate("it => it.removeAttribute('maxlength')")
    page.get_by_label("User id").fill("x" * 257)
    page.keyboard.press("Enter")
    expect(page.locator(".ranked")).to_contain_text("This could not be loaded")
    expect(page.locator(".person dd")).to_have_text(["\N{EN DASH}"] * 3)
    expect(page.locator(".ranked .aside")).to_be_empty()


@pytest.mark.parametrize("width", [360, 900])
def test_no_page_is_wider_than_a_small_screen(visit, width):
    page = visit("playground", width=width)
    expect(page.locator(".ad")).to_have_count(8)
    assert min(it.bounding_box()["width"] for it in page.locator("main .card").all()) > 320
    for name, content in (
        ("Playground", ".ad"),
        ("Health", ".plot"),
        ("Models", "td"),
        ("Experiments", ".card"),
    ):
        page.get_by_role("link", name=name).click()
        expect(page).to_have_title(f"{name} · freshrank")
        expect(page.locator(content).first).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") == width, name
