"""Replays into a real broker, read back record by record."""

import json
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from kafka.admin import ConfigResource
from kafka.partitioner.default import murmur2
from msgspec.structs import replace

from freshrank.cli.stack import local_stack, with_services
from freshrank.producers.replay import ledger, replay
from freshrank.producers.replay.sender import Sender
from freshrank.schemas.errors import UserError
from freshrank.schemas.messages import Event, Feedback
from freshrank.stores import kafka
from freshrank.stores.tables import ingest_file

START = 1_494_000_000


@pytest.fixture(autouse=True)
def _short_wait(monkeypatch):
    monkeypatch.setattr(ledger, "SETTLE_SECONDS", 1.5)


def write_log(folder, rows, seconds=1000):
    """An unsorted log in which each event's category is its row number."""
    rng = np.random.default_rng(0)
    columns = {
        "user": rng.integers(300, size=rows),
        "time": START + rng.integers(seconds, size=rows),
        "behavior": ["pv"] * rows,
        "category": np.arange(rows),
    }
    pq.write_table(pa.table(columns), folder / "log.parquet")
    return str(folder / "log.parquet")


def records(settings, topic="events"):
    with kafka.admin(settings) as admin:
        info = kafka.topic_info(admin, settings.kafka.topic(topic))
    with closing(kafka.consumer(settings, fetch_max_wait_ms=10)) as reader:
        return [
            record
            for partition, end in enumerate(info.end)
            for record in kafka.read_range(reader, info.name, partition, 0, end)
        ]


def events(found):
    return [event for r in found for event in msgspec.json.Decoder(Event).decode_lines(r.value)]


def assert_each_once(settings, rows):
    assert sorted(event.category for event in events(records(settings))) == list(range(rows))


def wait_for_records(settings, count):
    kafka.ensure_topics(settings, "events")
    deadline = time.monotonic() + 90
    with kafka.admin(settings) as admin:
        while sum(kafka.topic_info(admin, settings.kafka.topic("events")).end) < count:
            assert time.monotonic() < deadline
            time.sleep(0.02)


def elsewhere(settings, tmp_path):
    return replace(settings, home=str(tmp_path / "another-machine"))


@pytest.mark.parametrize("packed", [True, False])
def test_events_arrive_in_order_in_their_users_partition(settings, tmp_path, packed):
    settings = replace(settings, kafka=replace(settings.kafka, partitions=3))
    done = replay(ingest_file(write_log(tmp_path, 5000), settings), settings, packed=packed)
    assert (done.total, done.sent, done.already_sent) == (5000, 5000, 0)
    found = records(settings)
    assert len(found) < 20 if packed else len(found) == 5000
    for partition in range(3):
        own = events(record for record in found if record.partition == partition)
        order = [(event.time, event.category) for event in own]
        assert order == sorted(order)
        assert {(murmur2(b"%d" % event.user) & 0x7FFFFFFF) % 3 for event in own} == {partition}
    assert packed or all(record.key == b"%d" % events([record])[0].user for record in found)
    assert all(record.timestamp > 1000 * (time.time() - 600) for record in found)
    assert_each_once(settings, 5000)


def test_ids_go_out_as_given(settings, tmp_path):
    given = [
        {"user": 'a"\\é', "behavior": "buy", "time": 1, "category": None, "brand": "7", "ad": -4},
        {"user": "007", "behavior": "pv", "time": 2, "category": 0, "brand": None, "ad": 2**63 - 1},
    ]
    (tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, given)))
    replay(ingest_file(str(tmp_path / "log.jsonl"), settings), settings, packed=False)
    sent = sorted((json.loads(r.value) for r in records(settings)), key=lambda e: e["time"])
    assert sent == [event | {"v": 1} for event in given]


def test_impressions_keep_their_request_ids_and_clicks_on_resuming(settings, tmp_path, monkeypatch):
    rows = [(n % 7, START + n % 5, 3, "4_1", int(n % 3 == 0)) for n in range(600)]  # many alike
    lines = ["user,time_stamp,adgroup_id,pid,clk", *(",".join(map(str, row)) for row in rows)]
    (tmp_path / "shown.csv").write_text("\n".join(lines))
    table, send = ingest_file(str(tmp_path / "shown.csv"), settings), Sender.send

    def send_half(sender, record):
        if record.end > 300:
            raise KeyboardInterrupt
        send(sender, record)

    def reports():
        decoder = msgspec.json.Decoder(Feedback)
        return [it for r in records(settings, "feedback") for it in decoder.decode_lines(r.value)]

    monkeypatch.setattr(Sender, "send", send_half)
    with pytest.raises(KeyboardInterrupt):
        replay(table, settings, packed=False)
    monkeypatch.setattr(Sender, "send", send)
    assert replay(table, settings).already_sent == 300
    sent = reports()
    shown = {it.request: it for it in sent if it.kind == "impression"}
    clicks = {it.request: it for it in sent if it.kind == "click"}
    assert len(sent) == 800
    assert sorted(shown) == list(range(min(shown), min(shown) + 600))
    assert all(replace(shown[request], kind="click") == it for request, it in clicks.items())
    found = [(it.user, it.time, it.ad, it.slot, it.request in clicks) for it in shown.values()]
    assert sorted(found) == sorted(rows)
    replay(table, settings, again=True)
    assert len({it.request for it in reports()}) == 1200


def test_a_log_is_sent_once_unless_asked_again_or_the_topic_is_new(cli, settings, tmp_path):
    file = write_log(tmp_path, 100)
    table = ingest_file(file, settings)
    assert replay(table, elsewhere(settings, tmp_path)).sent == 100
    assert "already sent" in cli("replay", file).stdout
    assert_each_once(settings, 100)
    assert cli.json("replay", file, "--again")[0]["sent"] == 100
    assert len(events(records(settings))) == 200
    with kafka.admin(settings) as admin:
        admin.delete_topics([settings.kafka.topic("events")])
        while settings.kafka.topic("events") in admin.list_topics():
            time.sleep(0.05)
    assert replay(table, settings).sent == 100
    assert_each_once(settings, 100)


def test_a_paced_replay_waits_for_the_log_but_not_for_strays(settings, tmp_path):
    times = [5, START, START + 10, START + 20, START + 200_000_000]
    rows = "".join(f"1,{at},pv,{number}\n" for number, at in enumerate(times))
    (tmp_path / "log.csv").write_text("user,time,behavior,category\n" + rows)
    done = replay(ingest_file(str(tmp_path / "log.csv"), settings), settings, speed=20)
    assert done.seconds >= 1
    assert [(r.key, events([r])[0].time) for r in records(settings)] == [(b"1", t) for t in times]


@pytest.mark.parametrize(
    ("stop", "flags"), [(signal.SIGKILL, ["--keyed"]), (signal.SIGINT, ["--speed", 20])]
)
def test_resuming_from_another_machine_with_more_partitions(cli, settings, tmp_path, stop, flags):
    file = write_log(tmp_path, 100_000)
    child = cli.start("replay", file, *flags, stderr=subprocess.PIPE)
    wait_for_records(settings, 3000)
    child.send_signal(stop)
    assert "Traceback" not in child.communicate()[1]
    with kafka.admin(settings) as admin:
        admin.create_partitions({settings.kafka.topic("events"): 5})
    other = elsewhere(settings, tmp_path)
    done = replay(ingest_file(file, other), other)
    assert 3000 <= done.already_sent < 100_000
    assert_each_once(settings, 100_000)


def test_a_second_replay_is_refused_and_a_frozen_one_gives_way(cli, settings, tmp_path):
    file = write_log(tmp_path, 2000)
    table = ingest_file(file, settings)
    child = cli.start("replay", file, "--speed", 5, stderr=subprocess.PIPE)
    wait_for_records(settings, 1)
    for second in (settings, elsewhere(settings, tmp_path)):
        with pytest.raises(UserError, match="Another replay"):
            replay(table, second)
    child.send_signal(signal.SIGSTOP)
    assert replay(table, elsewhere(settings, tmp_path)).already_sent
    assert_each_once(settings, 2000)
    child.send_signal(signal.SIGCONT)
    assert "Another replay" in child.communicate(timeout=60)[1]


def test_a_refused_record_is_an_error_and_is_sent_on_resuming(settings, tmp_path):
    def limit(size):
        resource = ConfigResource("TOPIC", topic, {"max.message.bytes": str(size)})
        admin.alter_configs([resource])
        while str(size) not in str(admin.describe_configs([ConfigResource("TOPIC", topic)])):
            time.sleep(0.05)

    table, topic = ingest_file(write_log(tmp_path, 5000), settings), settings.kafka.topic("events")
    kafka.ensure_topics(settings, "events")
    with kafka.admin(settings) as admin:
        limit(5001)
        with pytest.raises(UserError, match="MessageSizeTooLarge"):
            replay(table, settings)
        limit(1_000_001)
    replay(table, settings)
    assert_each_once(settings, 5000)


def test_the_broker_may_be_killed_meanwhile(settings, tmp_path):
    stack = local_stack(settings)
    stack.up(["kafka"], False)
    settings = with_services(replace(settings, kafka=replace(settings.kafka, bootstrap="")))
    table = ingest_file(write_log(tmp_path, 20_000), settings)
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(replay, table, settings, speed=200)
        wait_for_records(settings, 2000)
        [broker] = stack.pids()
        stack.kill(broker)
        stack.restart(broker)
        assert running.result().sent == 20_000
    assert_each_once(settings, 20_000)
