"""Archiving, on real Kafka and Spark, against what the stream counts."""

import json
import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from kafka import TopicPartition
from msgspec.structs import replace

from freshrank.cli.archive import erase_from_archive
from freshrank.core.ids import id_key
from freshrank.schemas.archive import LOGS
from freshrank.schemas.errors import UserError
from freshrank.stores import dead_letters, kafka
from freshrank.stores.archive import Archive
from freshrank.stores.tables import ingest, labels
from freshrank.streaming.archive import Archiver, run
from freshrank.streaming.job import stream
from tests.core.shop import shop
from tests.streaming.pipeline import catch_up, changed, eventually, publish, send, views
from tests.streaming.records import BAD, SENT, line
from tests.streaming.test_dead_letters import bury, forget


def report(kind, user=1, request="r", ad=5, after=0):
    fields = {"request": request, "user": user, "ad": ad, "kind": kind, "time": SENT + after}
    return json.dumps(fields).encode()


def archived(settings, log="events"):
    archive = Archive(settings.archive_uri)
    parts = map(archive.read, archive.latest().parts_of(log))
    return pa.concat_tables([LOGS[log].empty_table(), *parts])


def categories(settings):
    return sorted(archived(settings)["category"].to_pylist())


def test_the_archive_counts_what_the_stream_counts(settings, spark):
    publish(settings, shop())
    rng, users = random.Random(0), [0, 1, "u", "007", -4]
    send(settings, [value for value, _ in BAD.values()])
    for _ in range(3):
        events = [
            line(rng.choice(users), id=rng.choice([None, 1, "a", *range(9)])) for _ in range(60)
        ]
        send(settings, [b"\n".join(events[:30]), *events[30:]], key=None)
        for partition, user in enumerate(users):
            kinds = rng.choices(["impression", "click", "dismiss"], [4, 4, 1], k=30)
            reports = [
                report(
                    kind, user, rng.choice("abcdef"), rng.randrange(4), rng.choice([0, 1800, 1801])
                )
                for kind in kinds
            ]
            send(settings, reports, "feedback", partition=partition % 2)
        Archiver(settings).catch_up(spark, 2)
    counts, feedback = catch_up(settings), archived(settings, "feedback").to_pylist()
    assert min(counts[name] for name in ("repeated_events", "late_clicks", "adopted_clicks")) > 0
    kinds = Counter((row["kind"], row["clicked"], row["late"]) for row in feedback)
    assert kinds == {
        ("impression", False, False): counts["impressions"] - counts["clicks"],
        ("impression", True, False): counts["clicks"],
        ("click", True, False): counts["clicks"],
        ("click", False, True): counts["late_clicks"],
        ("click", False, False): counts["early_clicks"] - counts["adopted_clicks"],
        ("dismiss", False, False): counts["dismissals"],
    }
    dataset = ingest(settings.archive_uri, settings)
    did, saw = (labels(log, "user").to_pylist() for log in (dataset.behaviors, dataset.impressions))
    clicked = Counter(zip(saw, dataset.impressions.read()["clicked"].to_pylist(), strict=True))
    assert len(did) == counts["events"]
    for user, view in zip(map(str, users), views(settings, *users), strict=True):
        found = did.count(user), saw.count(user), clicked[user, True]
        assert found == (view.events, view.impressions, view.clicks)
    assert dataset.ads.rows == len(shop().catalog.cards)


def test_each_record_is_archived_once_through_faults(settings, spark, tmp_path, monkeypatch):
    def send_numbers(numbers, **how):
        send(settings, [line(category=number) for number in numbers], **how)

    def die(*_):
        raise OSError("the disk is full")

    archiver, topic = Archiver(settings), settings.kafka.topic("events")
    send_numbers(range(10), partition=0)
    with monkeypatch.context() as patch:
        patch.setattr(Archive, "commit", die)
        with pytest.raises(UserError, match="the disk is full"):
            archiver.catch_up(spark, 2)
    assert archiver.archive.latest() is None

    # A second copy, on another machine, runs from start to end in the middle of this one's commit.
    elsewhere = changed(replace(settings, home=str(tmp_path)), "archive", dir=settings.archive_uri)
    take_in, copies = run.take_in, [Archiver(elsewhere)]

    def overtaken(*arguments):
        parts = take_in(*arguments)
        if copies:
            copies.pop().catch_up(spark, 2)
        return parts

    with monkeypatch.context() as patch:
        patch.setattr(run, "take_in", overtaken)
        patch.setattr(run, "FIRST_RECORDS", 4)
        archiver.catch_up(spark, 2)
    assert categories(settings) == list(range(10))

    with kafka.admin(settings) as admin:
        admin.create_partitions({topic: 3})
        eventually(lambda: len(admin.describe_topics([topic])[0]["partitions"]) == 3)
        send_numbers(range(10, 14), partition=0)
        send_numbers([14], partition=2)
        admin.delete_records({TopicPartition(topic, 0): 12})
        assert archiver.is_at_risk()
        [gap] = archiver.catch_up(spark, 2).gaps
        assert "partition 0: offsets 10 to 11 were deleted" in str(gap)
        admin.delete_topics([topic])
        eventually(lambda: topic not in admin.list_topics())
    send_numbers([15], partition=0)
    assert not archiver.is_at_risk()
    send_numbers([16], partition=1, timestamp_ms=int(time.time() - 2 * 86_400) * 1000)
    assert archiver.is_at_risk()
    assert "the topic was recreated" in str(archiver.catch_up(spark, 2).gaps[-1])
    assert categories(settings) == [*range(10), *range(12, 17)]

    # The erasure names only the new topic.
    forget(settings, 1)
    erase_from_archive(settings)
    assert categories(settings) == []
    with pytest.raises(UserError, match="is the archive of the topics"):
        Archiver(changed(settings, "kafka", topic_prefix="other")).manifest()


def test_forgotten_users_resent_lines_and_old_files_leave(settings, spark, monkeypatch):
    def on_disk():
        files = [pq.read_table(it) for it in Path(settings.archive_uri).rglob("*.parquet")]
        return {
            user
            for rows in files
            if "user" in rows.column_names
            for user in rows["user"].to_pylist()
        }

    settings = changed(settings, "interest", aliases={"wish": "fav"})
    archiver = Archiver(settings)
    send(settings, [line("gone", id=1, category=1), line("kept", category=None, ad="x7")])
    send(settings, [report("impression", "gone"), report("impression", "kept")], "feedback")
    # The stream refused this line before the alias was set, and the archive reads it after.
    bury(settings, [line("kept", behavior="wish", category=2)])
    with monkeypatch.context() as patch:
        patch.setattr(run, "_STEP_ROWS", 1)  # so the first attempt takes too much
        archiver.catch_up(spark, 2)
    send(settings, [report("click", "kept")], "feedback")
    assert archiver.catch_up(spark, 2).replaced
    assert on_disk() == {id_key("gone"), id_key("kept")}

    send(settings, [line("gone", category=3)])  # still waiting when the user is forgotten
    forget(settings, "gone")
    erase_from_archive(settings)
    assert on_disk() == {id_key("kept")}

    send(settings, [line("gone", id=1, category=4)])
    assert dead_letters.resend(settings) == (1, 0)
    assert dead_letters.resend(settings) == (0, 0)  # waits for the transaction's markers
    archiver.catch_up(spark, 2)
    dataset = ingest(settings.archive_uri, settings)
    events = zip(
        *(labels(dataset.behaviors, n).to_pylist() for n in ("category", "ad")), strict=True
    )
    assert Counter(events) == {(None, "x7"): 1, (2, None): 1, (4, None): 1}
    assert dataset.impressions.read()["clicked"].to_pylist() == [True]

    assert not Archiver(changed(settings, "archive", keep_days=1e-6)).catch_up(spark, 2).parts


def test_the_stream_archives_by_itself_but_not_on_a_short_run(settings, spark):
    settings = changed(settings, "archive", every_minutes=0.01)
    publish(settings, shop())
    send(settings, [line(category=1)])
    catch_up(settings)
    archive, done = Archive(settings.archive_uri), []
    assert not archive.is_begun()
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(stream, settings, lambda _: None, stopping=lambda: bool(done))
        try:
            send(settings, [line(category=2)])
            eventually(
                lambda: running.done() or (archive.latest() and categories(settings) == [1, 2])
            )
        finally:
            done.append(True)
        running.result()
    assert categories(settings) == [1, 2]
