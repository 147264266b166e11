import pytest
from msgspec.structs import replace

from tests.requests.market import Stall, market


@pytest.fixture(scope="session")
def plain_market():
    return market()


@pytest.fixture
def ads(plain_market):
    return plain_market[1]


@pytest.fixture
def new_stall(settings, plain_market):
    """Takes a model, and changes to the settings by table."""
    made = []

    def make(model=plain_market[0], **tables):
        changed = {name: replace(getattr(settings, name), **own) for name, own in tables.items()}
        made.append(Stall(replace(settings, **changed), model))
        return made[-1]

    yield make
    for stall in made:
        stall.redis.close()


@pytest.fixture
def stall(new_stall):
    return new_stall()
