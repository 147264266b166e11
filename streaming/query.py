"""The Structured Streaming query: Kafka's records, as Arrow batches, through task.py."""

import functools
import json
import re
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from pyarrow import fs
from pyspark.sql import SparkSession
from pyspark.sql import functions as sql
from pyspark.sql.streaming.query import StreamingQuery

from freshrank.core.arrays import DAY
from freshrank.schemas.messages import Resent
from freshrank.schemas.settings import Settings
from freshrank.stores.files import locate
from freshrank.stores.home import home_folder
from freshrank.stores.position import Position
from freshrank.stores.spark_kafka import source_options
from freshrank.streaming.courtesy import tasks_give_way
from freshrank.streaming.task import apply_records

_OUR_NAME = re.compile("[0-9a-f]{32}")
# Spark's limit on an Arrow batch's bytes is checked at every row, for a third of the JVM's time.
# So it is off, and a record is followed by an empty row for each 512 bytes, as rows are limited.
_PADDING = "posexplode(array_repeat(true, 1 + shiftright(coalesce(length(value), 0), 9)))"
_TUNING = {
    "spark.sql.execution.arrow.maxRecordsPerBatch": "24000",
    "spark.sql.execution.arrow.maxBytesPerBatch": str(2**31 - 1),
    # Each micro-batch is planned anew, and this plan has nothing to optimise or to explain.
    "spark.sql.constraintPropagation.enabled": "false",
    "spark.sql.subexpressionElimination.enabled": "false",
    "spark.sql.ui.explainMode": "simple",
    "spark.sql.streaming.minBatchesToRetain": "2",
    "spark.sql.streaming.numRecentProgressUpdates": "5",
    "spark.sql.streaming.stopTimeout": "10s",
}


@contextmanager
def running_query(
    spark: SparkSession, settings: Settings, positions: Sequence[Position], void: list[Resent]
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
    is_record = sql.col("pos") == 0
    rows = records.selectExpr("*", _PADDING).select(
        (sql.col("partition") * 2 + is_feedback.cast("int")).alias("source"),
        sql.when(is_record, sql.col("offset")).alias("offset"),
        sql.unix_millis("timestamp").alias("sent_ms"),
        sql.when(is_record, sql.col("value")).alias("value"),
    )
    task = functools.partial(apply_records, settings, [it.topic.id for it in positions], void)
    with tasks_give_way(spark, False):
        applied = rows.mapInArrow(task, "nothing int")
    with _checkpoint(settings) as checkpoint:
        query = (
            applied.writeStream.format("noop")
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
    name, (files, root) = uuid.uuid4().hex, locate(folder)
    with suppress(OSError):
        _delete_abandoned(files, root)
    try:
        yield f"{folder.rstrip('/')}/{name}"
    finally:
        with suppress(OSError):
            files.delete_dir(f"{root}/{name}")


def _delete_abandoned(files: fs.FileSystem, root: str) -> None:
    """Killed drivers leave checkpoints. An idle job that loses its own only starts a new one."""
    for entry in files.get_file_info(fs.FileSelector(root)):
        if _OUR_NAME.fullmatch(entry.base_name):
            inside = files.get_file_info(fs.FileSelector(entry.path, recursive=True))
            written = [file.mtime_ns / 1e9 for file in inside if file.is_file]
            is_checkpoint = any(file.base_name == "metadata" and file.is_file for file in inside)
            if is_checkpoint and time.time() - max(written) > DAY:
                files.delete_dir(entry.path)
