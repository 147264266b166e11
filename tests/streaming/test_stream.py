"""The streaming job, on real Kafka, Spark and Redis."""

import json
import random
import time
from contextlib import closing
from unittest.mock import Mock

import jsonschema
import numpy as np
import pyarrow as pa
import pytest
from pyspark import TaskContext

from freshrank.core.ids import id_keys
from freshrank.core.state import STAMP_BYTES
from freshrank.schemas.errors import UserError
from freshrank.schemas.registry import json_schema
from freshrank.stores import dead_letters, kafka
from freshrank.stores.redis_client import connect
from freshrank.stores.redis_keys import Keys
from freshrank.streaming import chunk, task
from tests.core.oracle import WEEK, assert_follows
from tests.core.shop import NOON, event, shop
from tests.streaming.pipeline import (
    catch_up,
    changed,
    eventually,
    publish,
    read,
    send,
    stored,
    views,
)
from tests.streaming.records import BAD, line

BEHAVIORS = ("pv", "fav", "cart", "buy")


@pytest.fixture
def settings(settings, spark):
    publish(settings, shop())
    return settings


def events_of(settings, *users):
    return [view.events for view in views(settings, *users)]


def test_every_kind_of_producer_gives_the_same_state(settings):
    rng = random.Random(1)
    log = [
        event(NOON + rng.randrange(WEEK), rng.randrange(4), rng.randrange(12), rng.randrange(30))
        for _ in range(120)
    ]

    def as_json(user):
        return [
            line(
                user,
                behavior=BEHAVIORS[it.kind],
                time=it.time,
                category=it.category,
                brand=it.brand,
            )
            for it in log
        ]

    send(settings, as_json("keyed"), key=b"keyed")
    send(settings, as_json("unkeyed"), key=None)
    send(settings, [b"\n".join(as_json("packed"))], key=None)
    for partition in range(2):
        send(settings, as_json("scattered")[partition::2], partition=partition)
    rows = [f"csv,{it.time},{BEHAVIORS[it.kind]},{it.category},{it.brand}\n" for it in log]
    send(settings, [row.encode() for row in rows], key=None)
    topic, values = settings.kafka.topic("events"), as_json("transactional")
    with closing(kafka.producer(settings, transactional_id=topic)) as producer:
        producer.init_transactions()
        commit, abort = producer.commit_transaction, producer.abort_transaction
        for part, end in [(values[:50], commit), (values, abort), (values[50:], commit)]:
            producer.begin_transaction()
            for number, value in enumerate(part):
                producer.send(topic, value, partition=number % 2)
            producer.flush()
            end()
    # Brokers write a transaction's markers a moment after they confirm it.
    eventually(lambda: len(read(settings, "events")) == 5 * len(log) + 1)

    assert catch_up(settings) == {"events": 6 * len(log)}
    users = ("keyed", "unkeyed", "packed", "scattered", "csv", "transactional")
    for value in stored(settings, *users):
        assert_follows(value, log)

    # The next run starts behind markers, and repeats nothing.
    before = stored(settings, *users)
    for partition in range(2):
        send(settings, [line("later")], partition=partition)
    assert catch_up(settings) == {"events": 6 * len(log) + 2}
    assert stored(settings, *users) == before


def test_long_records_count_once_however_spark_cuts_its_batches(settings, spark):
    limit = "spark.sql.execution.arrow.maxRecordsPerBatch"
    settings, before = changed(settings, "spark", conf={limit: "3"}), spark.conf.get(limit)
    lengths = [1, 200, 1, 1, 9, 70]
    values = [b"\n".join([line("long")] * count) for count in lengths]
    send(settings, [*values[:2], None, *values[2:]])
    spark.conf.set(limit, "3")
    try:
        assert catch_up(settings) == {"events": sum(lengths), "dead_letters": 1}
    finally:
        spark.conf.set(limit, before)
    assert events_of(settings, "long") == [sum(lengths)]


def test_a_repeated_task_passes_over_what_is_applied_and_applies_the_rest(settings, monkeypatch):
    send(settings, [line("again")] * 3, partition=0)
    assert catch_up(settings) == {"events": 3}
    with kafka.admin(settings) as admin:
        topic_id = kafka.topic_info(admin, settings.kafka.topic("events")).id

    def batch(*offsets):
        same = {"source": 0, "sent_ms": int(time.time() * 1000), "value": line("again")}
        return pa.RecordBatch.from_pylist([same | {"offset": it} for it in offsets])

    decode = Mock(wraps=task.decode_events)
    monkeypatch.setattr(task, "decode_events", decode)
    monkeypatch.setattr(TaskContext, "get", lambda: Mock(attemptNumber=lambda: 1))
    batches = [batch(0, 1), batch(2, 3), batch(4)]
    task.apply_records(settings, [topic_id, ""], [], iter(batches))
    assert decode.call_count == 2
    assert events_of(settings, "again") == [5]


def test_a_compressed_chunk_gives_the_same_states_also_over_what_is_applied(settings, monkeypatch):
    rng, users = np.random.default_rng(0), [f"u{number}" for number in range(12)]
    values = [
        line(str(rng.choice(users)), category=int(rng.integers(60)), time=NOON + 9 * at)
        for at in range(3000)
    ]
    send(settings, values[:130], partition=0)
    other = changed(settings, "redis", key_prefix=f"{settings.redis.key_prefix}-other")
    assert catch_up(settings) == catch_up(other) == {"events": 130}
    with kafka.admin(settings) as admin:
        topic_id = kafka.topic_info(admin, settings.kafka.topic("events")).id
    same = {"source": 0, "sent_ms": int(time.time() * 1000)}
    rows = pa.Table.from_pylist(
        [same | {"offset": at, "value": value} for at, value in enumerate(values)]
    )

    def states_after_task(own):
        task.apply_records(own, [topic_id, ""], [], iter(rows.to_batches(100)))
        assert sum(events_of(own, *users)) == len(values)
        return [it[: STAMP_BYTES.start] + it[STAMP_BYTES.stop :] for it in stored(own, *users)]

    expected, compress = states_after_task(settings), Mock(wraps=pa.compress)
    monkeypatch.setattr(chunk, "_LOOSE_ACTIONS", 250)
    monkeypatch.setattr(chunk, "_ACTIONS_PER_USER", 100)
    monkeypatch.setattr(chunk, "_MAX_USERS", 50)
    monkeypatch.setattr(pa, "compress", compress)
    assert states_after_task(other) == expected
    assert compress.called


def test_bad_records_are_listed_with_their_origin_and_can_be_sent_again(settings, cli):
    values = [it for value, _ in BAD.values() for it in (line("good"), value)]
    origins = send(settings, values)[1::2]
    send(settings, [b"{"], "feedback")
    assert catch_up(settings) == {"events": len(BAD), "dead_letters": len(BAD) + 1}
    assert events_of(settings, "good", 1) == [len(BAD), 0]

    listed = {
        (it["topic"], it["partition"], it["offset"]): it for it in cli.json("dead-letters", "list")
    }
    assert len(listed) == len(BAD) + 1
    for origin, (value, reason) in zip(origins, BAD.values(), strict=True):
        letter, value = listed[settings.kafka.topic("events"), *origin], (value or b"").strip()
        assert reason in letter["reason"]
        assert letter["text"] == value[:100_000].decode(errors="replace")
        assert letter["truncated"] == (len(value) > 100_000)
    for record in read(settings, "dead-letters"):
        jsonschema.validate(json.loads(record.value), json_schema("dead-letter"))

    # A rebuild writes each letter again, and anyone may write to that topic.
    catch_up(settings, rebuild=True)
    send(settings, [None, b"{", b'{"topic":"\xff"}', b'{"x":' + b"[" * 50_000], "dead-letters")
    assert cli.json("dead-letters", "resend") == [{"resent": len(BAD), "skipped": 1}]
    assert dead_letters.resend(settings) == (0, 0)
    mended = changed(settings, "interest", aliases={"wish": "fav"})
    assert catch_up(mended)["events"] == len(BAD) + 1
    assert events_of(mended, 1) == [1]
    assert len(list(dead_letters.waiting_letters(mended))) == len(BAD) - 1

    # The mended line is now in the topic twice.
    assert catch_up(mended, rebuild=True)["events"] == len(BAD) + 1
    assert events_of(mended, 1) == [1]


def test_a_dead_line_counts_once_when_a_rebuild_comes_between_its_cure_and_its_resend(
    settings, caplog
):
    send(settings, [line(1) + b"\n" + line(1, behavior="wish"), b"{"])
    assert catch_up(settings) == {"events": 1, "dead_letters": 2}
    mended = changed(settings, "interest", aliases={"wish": "fav"})
    assert catch_up(mended, rebuild=True) == {"events": 1, "dead_letters": 1}
    assert "accept 1 lines that were refused" in caplog.text
    assert dead_letters.resend(mended) == (2, 0)
    assert catch_up(mended)["events"] == 2
    assert catch_up(mended, rebuild=True)["events"] == 2


def test_retries_count_once_and_clicks_join_across_partitions_and_runs(settings):
    def report(kind, ad):
        return json.dumps({"request": "r", "user": 1, "ad": ad, "kind": kind}).encode()

    send(settings, [line(id="first"), line(), line()], partition=0)
    send(settings, [report("click", 5), report("impression", 6)], "feedback", partition=0)
    catch_up(settings)
    send(settings, [line(id="first")], partition=1)
    send(settings, [report("impression", 5), report("impression", 6)], "feedback", partition=1)
    counts = catch_up(settings)
    assert (counts["repeated_events"], counts["repeated_feedback"]) == (1, 1)
    [view] = views(settings, 1)
    assert (view.events, view.impressions, view.clicks) == (3, 2, 1)


def test_a_forgotten_user_stays_forgotten_through_rebuilds(settings, cli):
    gone = "{gone}:1"
    send(settings, [line(gone), line("kept"), line(gone)])
    catch_up(settings)
    assert events_of(settings, gone, "kept") == [2, 1]
    send(settings, [line(gone)])  # still waiting when the user is forgotten
    assert cli.json("user", "forget", gone) == [{"user": gone, "forgotten": True}]
    assert stored(settings, gone) == [None]
    [erasure] = read(settings, "erasures")
    jsonschema.validate(json.loads(erasure.value), json_schema("erasure"))

    def assert_only_the_new_event_counts():
        assert events_of(settings, gone, "kept") == [1, 1]
        assert [it.id for it in views(settings, gone)[0].categories] == [8]

    send(settings, [line(gone, category=8)])
    catch_up(settings)
    assert_only_the_new_event_counts()
    catch_up(settings, rebuild=True)
    assert_only_the_new_event_counts()
    with closing(connect(settings)) as client:
        client.delete(*client.scan_iter(f"{settings.redis.key_prefix}:*", count=10_000))
    catch_up(settings)
    assert_only_the_new_event_counts()


def test_idle_users_expire_and_the_ledgers_stay(settings):
    send(settings, [line("month")])
    began = time.monotonic()
    catch_up(settings)
    with closing(connect(settings)) as client:
        left = client.ttl(Keys(settings).states(id_keys(["month"])[0])[0])
    assert 0 <= 30 * 86_400 - left <= time.monotonic() - began + 1

    brief = changed(settings, "stream", idle_days=1 / 86_400)
    send(brief, [line("second")])
    assert catch_up(brief) == {"events": 2}
    eventually(lambda: stored(brief, "second") == [None])
    assert catch_up(brief) == {"events": 2}
    assert events_of(brief, "month", "second") == [1, 0]


def test_state_built_with_other_shards_is_refused(settings):
    assert catch_up(settings) == {}
    with pytest.raises(UserError, match=r"redis\.shards.*--rebuild"):
        catch_up(changed(settings, "redis", shards=4))
