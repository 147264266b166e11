import socket

import pytest

from freshrank.stores.models import ModelStore
from tests.api.workers import has_bought, serving
from tests.core.shop import shop
from tests.runner import Cli


@pytest.fixture(scope="package")
def cli(new_settings, tmp_path_factory):
    """Ad n is in category n // 100, of brand n % 50, and costs n + 0.5. User 7 likes category 2."""
    settings = new_settings()
    ModelStore(settings).publish(shop(), settings, "data", {})
    has_bought(settings, 7, category=2)
    with Cli(settings, tmp_path_factory.mktemp("cwd")) as runner:
        yield runner


@pytest.fixture(scope="package")
def url(cli):
    with serving(cli) as address:
        yield address


@pytest.fixture
def nowhere():
    """An address of our own that refuses connections."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{held.getsockname()[1]}"
