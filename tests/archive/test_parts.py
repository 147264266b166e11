"""Commits, merging and scheduling, without a broker."""

import os
import random
import subprocess
import sys
from collections import Counter

import pyarrow as pa
import pytest
from msgspec.structs import replace

from freshrank.cli.archive import erase_from_archive
from freshrank.schemas.archive import EVENTS, Gap, Manifest, Part
from freshrank.schemas.errors import UserError
from freshrank.schemas.settings import Settings
from freshrank.stores.archive import Archive
from freshrank.stores.kafka import TopicInfo
from freshrank.stores.position import Position
from freshrank.stores.tables import ingest
from freshrank.streaming.archive.background import Backlog
from freshrank.streaming.archive.ranges import first_records, unarchived
from freshrank.streaming.archive.rewriting import merge_plan
from freshrank.streaming.archive.step import PART_ROWS
from freshrank.streaming.courtesy import tasks_give_way
from tests.streaming.pipeline import changed

DAY = 86_400


def numbers(archive, manifest):
    return [n for part in manifest.parts for n in archive.read(part)["n"].to_pylist()]


class Stepwise(Archive):
    """Lets others act before each use of the storage."""

    def __init__(self, uri, interrupt):
        super().__init__(uri)
        self._interrupt = interrupt

    def _path(self, name):
        self._interrupt()
        return super()._path(name)


def writer(archive):
    """Adds the next number, merging all files into one, and pauses between its steps."""
    claim = archive.claim()
    yield
    before = archive.latest() or Manifest(topic_prefix="")
    yield
    reached = before.offsets.get("lane", 0)
    rows = pa.table({"n": [*numbers(archive, before), reached]})
    part = archive.write(claim, "events", rows)
    yield
    archive.commit(claim, replace(before, offsets={"lane": reached + 1}, parts=[part]))


@pytest.mark.parametrize("seed", range(10))
def test_writers_that_overtake_each_other_or_die_leave_each_record_once(tmp_path, seed):
    rng, reader, writers = random.Random(seed), Archive(str(tmp_path)), []
    (tmp_path / "events").mkdir()
    (tmp_path / "events" / "mine.txt").touch()

    def advance():
        if len(writers) < 2:
            archive = Stepwise(str(tmp_path), lambda: rng.random() < 0.05 and advance())
            writers.append(writer(archive))
        chosen = writers.pop(rng.randrange(len(writers)))
        try:
            next(chosen)
            writers.extend([chosen] * (rng.random() < 0.9))
        except (StopIteration, FileNotFoundError):
            pass
        if manifest := reader.latest():
            assert numbers(reader, manifest) == list(range(manifest.offsets["lane"]))

    for _ in range(60):
        advance()
    list(writer(reader))
    [part] = reader.latest().parts
    assert part.rows > 2
    assert {f"events/{it.name}" for it in (tmp_path / "events").iterdir()} == {
        part.name,
        "events/mine.txt",
    }


@pytest.mark.parametrize("rows", [10, 3_000, 250_000])
def test_files_stay_few_and_rows_are_seldom_rewritten(rows):
    rng, parts, taken, written = random.Random(0), [], 0, 0
    for now in range(0, 30 * DAY, 1800):
        new = Part("events/", rng.randint(1, 2 * rows), 0, archived=now)
        groups, parts, taken = merge_plan([*parts, new], now), [], taken + new.rows
        for group in groups:
            assert len({part.archived // (7 * DAY) for part in group}) == 1
            parts.append(replace(group[-1], rows=sum(part.rows for part in group)))
            written += parts[-1].rows * (len(group) > 1)
        parts.sort(key=lambda part: part.archived)
    assert sum(part.rows for part in parts) == taken
    assert max(part.rows for part in parts) <= PART_ROWS
    small = Counter(part.archived // (7 * DAY) for part in parts if part.rows <= PART_ROWS // 2)
    assert small.pop(4, 0) <= 10
    assert set(small.values()) <= {1}
    assert written < 12 * taken


def test_each_kind_of_loss_is_named_once():
    offsets = {"t:new:0": 5, "t:new:1": 9, "t:new:2": 4, "t:old:0": 7}
    topics = [TopicInfo("t", "new", first=[8, 0, 0, 0], end=[108, 6, 4, 1])]
    spans, gaps = unarchived(Manifest(topic_prefix="", offsets=offsets), topics)
    assert gaps == [Gap("t:new:0", 5, 8), Gap("t:new:1", 9, 6), Gap("t:old:0", 7, None)]
    taken = first_records(spans, 10)
    assert [(it.start, it.end) for it in taken] == [(8, 18), (6, 6), (4, 4), (0, 1)]
    offsets |= {span.lane.name: span.end for span in taken}
    assert not unarchived(Manifest(topic_prefix="", offsets=offsets, gaps=gaps), topics)[1]


def test_steady_load_is_no_backlog():
    states = iter([(0, 5000), (5000, 9000), (8999, 90_000), (20_000, 90_000), (90_000, 90_000)])

    def positions():
        applied, end = next(states)
        return [Position(TopicInfo("t", "id", [0], [end]), [applied])]

    backlog = Backlog(positions)
    assert [backlog.is_there() for _ in range(5)] == [True, False, False, True, False]


def test_an_empty_damaged_or_newer_archive_is_refused_with_the_cause(tmp_path):
    settings = Settings(home=str(tmp_path))
    with pytest.raises(UserError, match="Run `freshrank archive`"):
        ingest(settings.archive_uri, settings)
    archive = Archive(settings.archive_uri)
    archive.commit(archive.claim(), Manifest(topic_prefix="", parts=[Part("events/gone", 1, 1)]))
    with pytest.raises(UserError, match="has lost a file"):
        ingest(settings.archive_uri, settings)
    [manifest] = (tmp_path / "archive").rglob("*.json")
    for content, cause in [("{", "is damaged"), ("[]", "is damaged"), ('{"v":2}', "release")]:
        manifest.write_text(content)
        with pytest.raises(UserError, match=cause):
            ingest(settings.archive_uri, settings)


def test_a_converted_copy_lasts_only_while_its_process_does(tmp_path):
    def copies():
        return {it.name for it in (tmp_path / "work" / "archived").iterdir()}

    def read_elsewhere(ending):
        script = f"""
import os, sys
from freshrank.schemas.settings import Settings
from freshrank.stores.tables import ingest
assert ingest(sys.argv[1], Settings(home=sys.argv[2])).behaviors.rows == 1
{ending}
"""
        subprocess.run([sys.executable, "-P", "-c", script, archive.uri, tmp_path], check=True)

    settings, archive = Settings(home=str(tmp_path)), Archive(str(tmp_path / "other"))
    row = {it.name: 7 for it in EVENTS if pa.types.is_integer(it.type)} | {"behavior": "pv"}

    def commit():
        claim = archive.claim()
        part = archive.write(claim, "events", pa.Table.from_pylist([row], EVENTS))
        archive.commit(claim, Manifest(topic_prefix="", parts=[part]))

    commit()
    in_use, own = ingest(archive.uri, settings).behaviors, copies()
    commit()
    read_elsewhere("")
    assert copies() == own
    read_elsewhere("os._exit(0)")
    assert copies() > own
    other_home = replace(settings, home=f"{settings.home}/other")
    erase_from_archive(changed(other_home, "data", work_dir=settings.work_uri))
    assert copies() > own
    erase_from_archive(settings)
    assert copies() == own
    assert in_use.read()["user"].to_pylist() == [7]


def test_tasks_that_give_way_have_workers_of_their_own(spark):
    def workers():
        return spark.range(2).mapInArrow(
            lambda _: [pa.record_batch({"nice": [os.nice(0)], "daemon": [os.getppid()]})],
            "nice long, daemon long",
        )

    with tasks_give_way(spark):
        beside = workers()
        with tasks_give_way(spark, False):
            stream = workers()
        [(lowered, own)], [(usual, other)] = set(beside.collect()), set(stream.collect())
    assert lowered > usual == os.nice(0) == workers().first().nice
    assert own != other
