"""One worker with keys, and headless Chromium. Any page error or outside request fails a test."""

import os
import shutil
from contextlib import closing
from typing import NamedTuple

import pytest
from playwright.sync_api import expect, sync_playwright

from freshrank.offline.evaluation import training_page
from freshrank.schemas.settings import Settings
from freshrank.stores.models import ModelStore
from tests.api.workers import serving
from tests.console.relay import Relay
from tests.console.stock import named_shop
from tests.debian import unpacked
from tests.runner import Cli
from tests.streaming.pipeline import changed

API_KEY, ADMIN_KEY = "for-applications", "für-admins"
_QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]
expect.set_options(timeout=60_000)


class Site(NamedTuple):
    url: str
    settings: Settings
    redis: Relay
    plain: str  # the live version, which has no click model
    clicking: str  # a newer one, which has


@pytest.fixture(scope="package")
def site(new_settings, tmp_path_factory):
    settings = changed(new_settings(), "select", explore_share=0.0)
    store, versions = ModelStore(settings), []
    for clicks, results in ((False, {"recall": 0.25}), (True, {"recall": 0.3, "auc": 0.625})):
        report = {"simulated": True, "ads": 1200, "validation": results}
        published = store.publish(
            named_shop(clicks), settings, "data", report, training_page(report)
        )
        versions.append(published.version)
    store.roll_back()
    with closing(Relay(settings.redis.url)) as relay:
        own = changed(settings, "serve", api_key=API_KEY, admin_key=ADMIN_KEY)
        own = changed(own, "redis", url=relay.url)
        with Cli(own, tmp_path_factory.mktemp("cwd")) as cli, serving(cli) as url:
            yield Site(url, settings, relay, *versions)


def _debians_chromium(folder):
    """The program, and the variables with which it finds the libraries and fonts beside it."""
    root = unpacked("chromium", "install --download-only --no-install-recommends -y chromium")
    libraries = {str(file.parent) for file in root.rglob("lib*.so*")}
    fonts = "".join(f"<dir>{base}/usr/share/fonts</dir>" for base in (root, ""))
    config = folder / "fonts.conf"
    config.write_text(f"<fontconfig>{fonts}<cachedir>{folder}</cachedir></fontconfig>")
    variables = {"LD_LIBRARY_PATH": os.pathsep.join(libraries), "FONTCONFIG_FILE": str(config)}
    return root / "usr/lib/chromium/chromium", variables


@pytest.fixture(scope="package")
def browser(tmp_path_factory):
    program = next(
        filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
    )
    program, variables = (
        (program, {}) if program else _debians_chromium(tmp_path_factory.mktemp("fonts"))
    )
    with sync_playwright() as driver:
        yield driver.chromium.launch(
            executable_path=program, args=_QUIET, env=os.environ | variables
        )


@pytest.fixture
def visit(site, browser):
    """Opens a page of the console. `statuses` are the failed calls that the test means to cause."""
    faults = []
    with browser.new_context(reduced_motion="reduce") as context:
        context.set_default_timeout(60_000)

        def open_page(place, key=ADMIN_KEY, width=1440, statuses=()):
            def note(message):
                if not any(f"status of {status} " in message.text for status in statuses):
                    faults.append(message.text)

            page = context.new_page()
            page.set_viewport_size({"width": width, "height": 900})
            page.on("console", note)
            page.on("pageerror", lambda error: faults.append(error.stack))
            page.on(
                "request", lambda it: it.url.startswith(f"{site.url}/") or faults.append(it.url)
            )
            if key:
                page.add_init_script(f"sessionStorage.setItem('freshrank.key', {key!r})")
            page.goto(f"{site.url}/#{place}")
            return page

        yield open_page
    assert not faults
