"""Ranges of Kafka records into new files, through the stream's decoders."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from operator import attrgetter

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import SparkSession
from pyspark.sql import functions as sql

from freshrank.core.ids import id_keys
from freshrank.schemas.archive import LOGS, Part
from freshrank.stores.decoding import accepted_events, accepted_feedback
from freshrank.stores.spark_kafka import source_options
from freshrank.streaming.archive.ranges import Span
from freshrank.streaming.archive.step import PART_ROWS, Step


def take_in(spark: SparkSession, step: Step, spans: Sequence[Span]) -> list[Part]:
    """A row for each good line. Only the files of the attempts that Spark counts are returned."""
    starts, ends = defaultdict[str, dict[int, int]](dict), defaultdict[str, dict[int, int]](dict)
    for lane, start, end in spans:
        if start < end:
            starts[lane.topic][lane.partition], ends[lane.topic][lane.partition] = start, end
    if not starts:
        return []
    session = spark.newSession()
    # These tasks wait a lot. Large buffers would outlive young collections, and bring on full ones.
    session.conf.set("spark.sql.execution.arrow.maxBytesPerBatch", "1m")
    records = (
        session.read.format("kafka")
        .options(**source_options(step.settings))
        .option("kafka.max.partition.fetch.bytes", 1 << 18)
        .option("assign", json.dumps({topic: list(own) for topic, own in starts.items()}))
        .options(startingOffsets=json.dumps(starts), endingOffsets=json.dumps(ends))
        .load()
    )
    rows = records.select(
        (sql.col("topic") == step.settings.kafka.topic("feedback")).alias("is_feedback"),
        "partition",
        "offset",
        sql.unix_seconds("timestamp").alias("sent"),
        "value",
    )
    task = partial(_write_parts, step, {it.lane.topic: it.lane.topic_id for it in spans})
    written = rows.coalesce(step.slots).mapInArrow(task, "part string").collect()
    return [msgspec.json.decode(row.part, type=Part) for row in written]


def _write_parts(
    step: Step, topic_ids: dict[str, str], batches: Iterator[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    waiting, parts = {log: schema.empty_table() for log, schema in LOGS.items()}, []
    for batch in batches:
        for log in LOGS:
            if len(records := batch.filter(pc.equal(batch["is_feedback"], log == "feedback"))):
                rows = _rows(step, log, topic_ids[step.settings.kafka.topic(log)], records)
                waiting[log] = pa.concat_tables([waiting[log], rows])
            if len(waiting[log]) >= PART_ROWS:
                parts.append(step.write(log, waiting[log][:PART_ROWS]))
                waiting[log] = waiting[log][PART_ROWS:]
    parts += [step.write(log, rows) for log, rows in waiting.items() if len(rows)]
    yield pa.record_batch({"part": pa.array(map(msgspec.json.encode, parts), pa.string())})


def _rows(step: Step, log: str, topic_id: str, records: pa.RecordBatch) -> pa.Table:
    sent, schema = records["sent"].to_numpy(), LOGS[log]
    sent = np.where(sent > 0, sent, step.time)
    if log == "events":
        good = accepted_events(records["value"], sent, step.settings)
        behaviors = pa.array([name.lower() for name in step.settings.interest.weights])
        columns = {"behavior": behaviors.take(good.actions["kind"])}
    else:
        good = accepted_feedback(records["value"], sent)
        columns = {"kind": [report.kind for report in good.messages]}
        columns |= dict.fromkeys(("clicked", "late"), np.zeros(len(good.messages), bool))
    count = len(good.messages)
    for name in schema.names:
        if f"{name}_text" in schema.names:
            ids = list(map(attrgetter(name), good.messages))
            columns[name], spelt = id_keys(ids)
            columns[f"{name}_text"] = (
                [
                    None if it is None or (isinstance(it, int) and 0 <= it < 2**63) else str(it)
                    for it in ids
                ]
                if spelt
                else pa.nulls(count, pa.string())
            )
    columns |= {
        "time": good.actions["time"],
        "topic_id": pa.repeat(topic_id, count),
        "partition": records["partition"].take(good.records),
        "offset": records["offset"].take(good.records),
        "line": good.lines,
        "archived": np.full(count, step.time),
    }
    rows = pa.table(columns, schema)
    return rows.filter(step.removals.keeps(rows))
