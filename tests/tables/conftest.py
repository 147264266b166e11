import itertools

import msgspec
import pytest

from freshrank.schemas.settings import Settings
from freshrank.stores.tables import ingest_file


@pytest.fixture
def configured(tmp_path):
    """Settings with no servers, from keywords for [data]."""

    def make(interest=None, **data):
        values = {"home": str(tmp_path / "home"), "data": data, "interest": interest or {}}
        return msgspec.convert(values, Settings)

    return make


@pytest.fixture
def read(tmp_path, configured):
    """Saves text or bytes as a file, and converts it."""
    numbers = itertools.count()

    def convert(content, name="behavior_log.csv", **settings):
        file = tmp_path / str(next(numbers)) / name
        file.parent.mkdir()
        file.write_bytes(content.encode() if isinstance(content, str) else content)
        return ingest_file(str(file), configured(**settings))

    return convert
