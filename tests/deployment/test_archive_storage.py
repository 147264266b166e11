"""The archive's commits on S3 and HDFS."""

import pyarrow as pa
import pytest

from freshrank.schemas.archive import Manifest
from freshrank.stores.archive import Archive
from tests.deployment.test_storage import hdfs, s3  # noqa: F401


@pytest.mark.parametrize("store", ["s3", "hdfs"])
def test_the_later_writer_counts_and_clears_up(request, store):
    archive = Archive(f"{request.getfixturevalue(store)[0]}/archive")
    assert not archive.is_begun()
    assert archive.latest() is None
    claims = [archive.claim(), archive.claim()]
    parts = [archive.write(claim, "events", pa.table({"claim": [claim]})) for claim in claims]
    for number in (1, 0):
        stands = archive.commit(claims[number], Manifest(topic_prefix="", parts=[parts[number]]))
        assert stands == bool(number)
    [part] = archive.latest().parts
    assert archive.read(part)["claim"].to_pylist() == claims[1:]
    assert list(map(archive.has, parts)) == [False, True]
