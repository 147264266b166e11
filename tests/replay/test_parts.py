"""Ordering, pacing, partitioning and bookkeeping, without a broker."""

import random

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from kafka.partitioner.default import murmur2

from freshrank.producers.replay import ordering
from freshrank.producers.replay.checkpoint import Checkpoint
from freshrank.producers.replay.pacing import Schedule
from freshrank.producers.replay.records import key_hashes
from freshrank.schemas.settings import Settings
from freshrank.stores.tables import ingest_file

START, DAY, YEAR = 1_494_000_000, 86_400, 31_536_000


def test_hashes_are_kafkas():
    rng = random.Random(0)
    keys = ["".join(rng.choices("0123456789abcé☃", k=length % 20)) for length in range(500)]
    assert key_hashes(pa.array(keys)).tolist() == [murmur2(k.encode()) & 0x7FFFFFFF for k in keys]


@pytest.mark.parametrize("seconds", [2, 40, 100_000])
def test_the_sort_on_disk_is_stable(tmp_path, monkeypatch, seconds):
    monkeypatch.setattr(ordering, "RUN_ROWS", 300)
    monkeypatch.setattr(ordering, "GROUP_ROWS", 32)
    times = START + np.random.default_rng(0).integers(seconds, size=2000)
    rows = {"user": range(2000), "time": times, "behavior": ["pv"] * 2000, "ad": [1] * 2000}
    pq.write_table(pa.table(rows), tmp_path / "log.parquet")
    settings = Settings(home=str(tmp_path / "home"))
    table = ingest_file(str(tmp_path / "log.parquet"), settings)
    files = set(settings.home_path.rglob("*.parquet"))
    pieces = list(ordering.in_time_order(table, settings, "topic"))
    assert set(settings.home_path.rglob("*.parquet")) == files != set()
    assert pa.concat_tables(pieces)["user"].to_pylist() == times.argsort(kind="stable").tolist()
    assert max(map(len, pieces)) <= 7 * 48


def due(times, speed=1):
    times = np.sort(times)
    schedule = Schedule(times, speed)
    return np.concatenate([schedule.due(part) for part in np.array_split(times, 2)])


def test_the_schedule_follows_the_log():
    assert due(START + np.array([0, 0, 10, 30, 7200]), 10).tolist() == [0, 0, 1, 3, 720]
    assert due(START + DAY * np.array([0, 1, 2, 9]), DAY).tolist() == [0, 1, 2, 9]


def test_the_schedule_skips_stray_times():
    assert due(START + np.array([-9 * YEAR, 0, 2, 4, 7 * DAY])).tolist() == [0, 0, 2, 4, 4]
    assert due(START + np.array([0, YEAR])).tolist() == [0, 0]
    rng = np.random.default_rng(0)
    body = rng.integers(DAY, size=200_000)
    scattered = rng.integers(-9 * YEAR, 9 * YEAR, size=500)
    trickle = -60 * np.arange(1500)
    assert DAY - 10 < due(START + np.concatenate([body, scattered, trickle]))[-1] < 1.1 * DAY


@pytest.mark.parametrize("seed", range(20))
def test_a_checkpoint_holds_exactly_what_its_headers_say(seed):
    rng = np.random.default_rng(seed)
    positions, hashes = np.arange(60), rng.integers(1000, size=60)
    checkpoint, expected = Checkpoint(log="a"), np.zeros(60, bool)
    assert not checkpoint.note_header(0, Checkpoint(log="a", round=1).header(1, 0, 60))
    for _ in range(25):
        partitions, start = int(rng.integers(1, 4)), int(rng.integers(60))
        partition, end = int(rng.integers(partitions)), start + int(rng.integers(1, 12))
        assert checkpoint.note_header(partition, checkpoint.header(partitions, start, end))
        expected[start:end] |= hashes[start:end] % partitions == partition
        assert (checkpoint.holds(positions[20:], hashes[20:]) == expected[20:]).all()
