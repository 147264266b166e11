import pytest

from tests.core.shop import Folder, shop


@pytest.fixture(scope="session")
def model():
    return shop()


@pytest.fixture(scope="session")
def fold(model):
    return Folder(model)
