"""What a topic came to up to some offset, kept in the home so that a start reads only the rest.

It is only ever a short cut: one that is missing, damaged or of another topic is passed over.
"""

import logging
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from freshrank.schemas.errors import UserError
from freshrank.schemas.settings import Settings
from freshrank.stores.home import home_folder, write_atomically
from freshrank.stores.kafka import TopicInfo

FORMAT = 1
_log = logging.getLogger(__name__)


def summary_file(settings: Settings, topic: str) -> Path:
    return settings.home_path / "changes" / f"{topic}.parquet"


def load_summary(settings: Settings, topic: TopicInfo, schema: pa.Schema) -> tuple[pa.Table, int]:
    """The changes, and the offset to read on from."""
    try:
        with pq.ParquetFile(
            summary_file(settings, topic.name), page_checksum_verification=True
        ) as file:
            rows = file.read(use_threads=False)
        about = rows.schema.metadata or {}
        offset = int(about[b"offset"])
        ours = (about[b"format"], about[b"topic_id"]) == (b"%d" % FORMAT, topic.id.encode())
        if ours and rows.schema.equals(schema) and offset <= topic.end[0]:
            return rows.replace_schema_metadata(), offset
    except (OSError, KeyError, ValueError, pa.ArrowException):
        pass
    return schema.empty_table(), 0


def save_summary(settings: Settings, topic: TopicInfo, rows: pa.Table, offset: int) -> None:
    about = {"format": str(FORMAT), "topic_id": topic.id, "offset": str(offset)}
    content, file = pa.BufferOutputStream(), summary_file(settings, topic.name)
    rows = rows.replace_schema_metadata(about)
    pq.write_table(rows, content, use_dictionary=False, write_page_checksum=True)
    try:
        home_folder(settings.home_path, file.parent.name)
        write_atomically(file, content.getvalue())
    except (OSError, UserError) as error:
        _log.warning("The next start will read all of %s: %s", topic.name, error)
