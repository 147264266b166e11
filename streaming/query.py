"""The Structured Streaming query: Kafka's records, as Arrow batches, through task.py."""

import functools
import json
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from pyspark.sql import SparkSession
from pyspark.sql import functions as sql
from pyspark.sql.streaming.query import StreamingQuery

from freshrank.schemas.messages import Resent
from freshrank.schemas.settings import Settings
from freshrank.stores.files import locate
from freshrank.stores.home import home_folder
from freshrank.stores.position import Position
from freshrank.stores.spark_kafka import source_options
from freshrank.streaming.task import apply_records

_TUNING = {
    "spark.sql.execution.arrow.maxRecordsPerBatch": "32768",
    "spark.sql.execution.arrow.maxBytesPerBatch": "3m",
    "spark.sql.streaming.minBatchesToRetain": "2",
    "spark.sql.streaming.numRecentProgressUpdates": "5",
    "spark.sql.streaming.stopTimeout": "10s",
}


@contextmanager
def running_query(
    spark: SparkSession, settings: Settings, positions: Sequence[Position], resent: list[Resent]
) -> Iterator[StreamingQuery]:
    """Reads on from what Redis has applied. The checkpoint is new each time, and then deleted."""
    for name, value in _TUNING.items():
        if name not in settings.spark.conf:
            spark.conf.set(name, value)
    starts = {it.topic.name: dict(enumerate(it.applied)) for it in positions}
    records = (
        spark.readStream.format("kafka")
        .options(**source_options(settings))
        .options(subscribe=",".join(starts), startingOffsets=json.dumps(starts))
        .load()
    )
    is_feedback = sql.col("topic") == settings.kafka.topic("feedback")
    rows = records.select(
        (sql.col("partition") * 2 + is_feedback.cast("int")).alias("source"),
        "offset",
        sql.unix_seconds("timestamp").alias("sent"),
        "value",
    )
    task = functools.partial(apply_records, settings, [it.topic.id for it in positions], resent)
    with _checkpoint(settings) as checkpoint:
        query = (
            rows.mapInArrow(task, "nothing int")
            .writeStream.format("noop")
            .options(checkpointLocation=checkpoint, asyncProgressTrackingEnabled=True)
            .start()
        )
        try:
            yield query
        finally:
            query.stop()


@contextmanager
def _checkpoint(settings: Settings) -> Iterator[str]:
    folder = (
        settings.stream.checkpoint_dir or home_folder(settings.home_path, "checkpoints").as_uri()
    )
    uri = f"{folder.rstrip('/')}/{uuid.uuid4().hex}"
    try:
        yield uri
    finally:
        filesystem, path = locate(uri)
        with suppress(OSError):
            filesystem.delete_dir(path)
