"""Brings the archive up to the ends of the topics, in commits of bounded size."""

import logging
import random
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any, NamedTuple

from filelock import FileLock
from kafka.errors import KafkaError
from msgspec.structs import replace
from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

from freshrank.core.arrays import DAY, HOUR
from freshrank.schemas.archive import LOGS, Gap, Manifest, Part
from freshrank.schemas.errors import UserError
from freshrank.schemas.settings import Settings
from freshrank.stores import kafka
from freshrank.stores.archive import Archive
from freshrank.stores.home import home_folder
from freshrank.stores.meters import Meter
from freshrank.stores.spark import error_cause
from freshrank.streaming.archive.intake import take_in
from freshrank.streaming.archive.joining import find_edits
from freshrank.streaming.archive.ranges import Span, first_records, unarchived
from freshrank.streaming.archive.removals import read_removals
from freshrank.streaming.archive.rewriting import rewrite
from freshrank.streaming.archive.step import Step
from freshrank.streaming.archive.tables import current_tables, kept_tables

log = logging.getLogger(__name__)
METER = Meter("archive")

# A record holds one line or a thousand, so each commit's size is judged from the one before.
FIRST_RECORDS, _MOST_RECORDS, _STEP_ROWS = 5_000, 500_000, 4_000_000
_READERS_GRACE = 2 * HOUR  # for which a replaced file stays
_FAILURES = (KafkaError, OSError, PySparkException, Py4JJavaError)


class Commit(NamedTuple):
    manifest: Manifest
    records: int  # that it took in, by offsets
    rows: int  # that those held, repeats included
    waiting: int  # records that the run has still to take in
    stands: bool  # False if another writer began meanwhile


class Archiver:
    def __init__(self, settings: Settings) -> None:
        self.settings = replace(settings, home=str(settings.home_path))
        self.archive = Archive(settings.archive_uri)

    def manifest(self) -> Manifest:
        prefix = self.settings.kafka.topic_prefix
        manifest = self.archive.latest() or Manifest(topic_prefix=prefix)
        if manifest.topic_prefix != prefix:
            raise UserError(
                f"{self.archive.place} is the archive of the topics {manifest.topic_prefix}.*, "
                f"not {prefix}.*. Set archive.dir to a folder of their own."
            )
        return manifest

    def catch_up(
        self, spark: SparkSession, slots: int, going_on: Callable[[Commit], bool] = lambda _: True
    ) -> Manifest:
        """Archives what the topics hold now. `going_on` is told of each commit, and may end it."""
        goal: dict[str, int] = {}
        records = FIRST_RECORDS
        while True:
            commit = self._commit(spark, slots, records, goal)
            METER.worked(commit.records, commit.waiting)
            if not going_on(commit) or (commit.stands and not commit.waiting):
                return commit.manifest
            if commit.rows:
                records = min(max(commit.records * _STEP_ROWS // commit.rows, 1), _MOST_RECORDS)

    def apply_erasures(self, spark: SparkSession) -> None:
        """Takes forgotten users out of every file, and takes in nothing new."""
        while not self._commit(spark, spark.sparkContext.defaultParallelism, 0, {}).stands:
            pass

    def is_at_risk(self) -> bool:
        """Whether a record has waited for a day, or is among the next that Kafka will delete."""
        with self._clients() as (admin, reader):
            manifest, topics = self.manifest(), self._topics(admin)
            firsts = [first for topic in topics for first in topic.first]
            spans = unarchived(manifest, topics)[0]
            for (lane, start, end), first in zip(spans, firsts, strict=True):
                if first and 10 * (start - first) < end - first:
                    return True
                waiting = kafka.read_range(reader, lane.topic, lane.partition, start, end)
                oldest = next(iter(waiting), None)
                if oldest and oldest.timestamp / 1000 < time.time() - DAY:
                    return True
        return False

    def _commit(
        self, spark: SparkSession, slots: int, records: int, goal: dict[str, int]
    ) -> Commit:
        # The lock only spares the writers of one home from doing the same work twice.
        lock = FileLock(home_folder(self.settings.home_path, "locks") / "archive.lock")
        with lock, self._clients() as (admin, reader):
            claim = self.archive.claim()
            try:
                commit = self._attempt(spark, admin, reader, claim, slots, records, goal)
            except Exception:
                # The other writer may have deleted files that this one was reading.
                if not self.archive.is_outranked(claim):
                    raise
                commit = Commit(self.manifest(), 0, 0, 0, False)
        if not commit.stands:
            time.sleep(random.uniform(0, 2))  # or the two may overtake each other for ever
        return commit

    def _attempt(
        self,
        spark: SparkSession,
        admin: Any,
        reader: Any,
        claim: str,
        slots: int,
        records: int,
        goal: dict[str, int],
    ) -> Commit:
        """A run's first attempt fills in its `goal`, so that a busy topic cannot prolong it."""
        watch, before, topics = METER.stopwatch(), self.manifest(), self._topics(admin)
        spans, gaps = unarchived(before, topics)
        spans = [_within(span, goal.setdefault(span.lane.name, span.end)) for span in spans]
        taken = first_records(spans, records)
        count = sum(span.size for span in taken)
        waiting = sum(span.size for span in spans) - count
        removals = read_removals(admin, reader, self.settings, before, [it.lane for it in spans])
        now = max(int(time.time()), before.time + 1)
        step = Step(self.settings, self.archive, claim, now, removals, slots)
        new = take_in(spark, step, taken)
        if [topic.id for topic in self._topics(admin)] != [topic.id for topic in topics]:
            raise UserError("A topic was recreated while it was being archived. Try again.")
        self._check_shared(new)
        if records > 1 and (keyed := sum(part.keyed for part in new)) > 2 * _STEP_ROWS:
            # The records hold more lines than those before did, and the driver could not join them.
            fewer = max(min(count, records) * _STEP_ROWS // keyed, 1)
            return self._attempt(spark, admin, reader, claim, slots, fewer, goal)
        watch.lap("read")
        parts = [part for name in LOGS for part in _settled(spark, step, name, before, new)]
        is_last = bool(records) and not waiting
        tables, sources = (
            current_tables(admin, step, before) if is_last else kept_tables(step, before)
        )
        after = replace(
            before,
            time=now,
            caught_up=now if is_last else before.caught_up,
            offsets=before.offsets | {span.lane.name: span.end for span in taken},
            notices=removals.notices,
            parts=parts + tables,
            sources=sources,
            # What was erased must leave the disk now, even from under a reader.
            replaced=_replaced(before, parts + tables, now)
            if records and not removals.forgotten
            else {},
            gaps=[*before.gaps, *gaps],
        )
        stands = self.archive.commit(claim, after)
        watch.lap("write")
        _tell(gaps)
        return Commit(after, count, sum(part.rows for part in new), waiting, stands)

    def _check_shared(self, parts: Sequence[Part]) -> None:
        if not all(map(self.archive.has, parts)):
            raise UserError(
                f"Spark's executors and its driver do not share {self.archive.place}. "
                "Set archive.dir to storage that they all reach, such as HDFS or S3."
            )

    def _topics(self, admin: Any) -> list[kafka.TopicInfo]:
        return [kafka.topic_info(admin, self.settings.kafka.topic(name)) for name in LOGS]

    @contextmanager
    def _clients(self) -> Iterator[tuple[Any, Any]]:
        """Also turns the failures of the work that is done with them into plain messages."""
        try:
            kafka.ensure_topics(self.settings)
            reader = kafka.scanner(self.settings)
            with closing(reader), kafka.admin(self.settings) as admin:
                yield admin, reader
        except _FAILURES as error:
            raise UserError(
                f"Archiving to {self.archive.place} stopped: {error_cause(error)}. "
                "The archive is whole, and the next run goes on from its last commit."
            ) from error


def _within(span: Span, end: int) -> Span:
    return span._replace(end=max(span.start, min(span.end, end)))


def _settled(
    spark: SparkSession, step: Step, name: str, before: Manifest, new: Sequence[Part]
) -> list[Part]:
    """One log's parts, with the new ones worked in and the expired ones left out."""
    days = step.settings.archive.keep_days
    since = step.time - days * DAY if days else 0
    earlier = [part for part in before.parts_of(name) if part.archived >= since]
    own = [part for part in new if part.table == name]
    return rewrite(spark, step, earlier + own, find_edits(spark, step, earlier, own))


def _replaced(before: Manifest, parts: Sequence[Part], now: int) -> dict[str, int]:
    dropped = {part.name for part in before.parts} - {part.name for part in parts}
    recent = {name: at for name, at in before.replaced.items() if at > now - _READERS_GRACE}
    return recent | dict.fromkeys(sorted(dropped), now)


def _tell(gaps: Sequence[Gap]) -> None:
    for gap in gaps:
        log.warning("The archive has a gap: %s", gap)
