"""Archives beside the streaming query, and gives way to it."""

import logging
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

from py4j.protocol import Py4JError
from pyspark.sql import SparkSession

from freshrank.schemas.settings import Settings
from freshrank.stores.position import Position
from freshrank.stores.spark import error_cause, is_on_this_machine
from freshrank.streaming.archive.run import METER, Archiver, Commit
from freshrank.streaming.courtesy import NICENESS, tasks_give_way

log = logging.getLogger(__name__)

Positions = Callable[[], Sequence[Position]]
_TICK_SECONDS = 5.0
_SOON_SECONDS = 60.0  # until the first run, and the next after one that failed or gave way
_SLACK_RECORDS = 100  # transaction markers are never applied
_POOL = "archive"


@contextmanager
def archiving(
    spark: SparkSession, settings: Settings, positions: Positions, once: bool
) -> Iterator[None]:
    """Archives every few minutes while the block runs. No failure of it reaches the caller.

    With `once`, it archives only after the block, and only if records are at risk.
    """
    if not settings.archive.every_minutes:
        yield
    elif not (settings.archive.dir or is_on_this_machine(str(spark.sparkContext.master))):
        log.warning("Nothing is archived: on a cluster, set archive.dir to shared storage.")
        yield
    elif once:
        yield
        with _logging_failure():
            if (archiver := Archiver(settings)).is_at_risk():
                log.info("Archiving, because records have waited long.")
                archiver.catch_up(spark, spark.sparkContext.defaultParallelism)
    else:
        schedule = _Schedule(spark, settings, positions)
        thread = threading.Thread(None, schedule.run, _POOL, daemon=True)
        thread.start()
        try:
            with tasks_give_way(spark):
                yield
        finally:
            schedule.stopping.set()
            with suppress(Py4JError, OSError):
                spark.sparkContext.cancelJobGroup(_POOL)
            thread.join(5)


@contextmanager
def _logging_failure(is_expected: Callable[[], bool] = lambda: False) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # whatever went wrong, the stream matters more
        if not is_expected():
            METER.failed()
            log.warning("The archive is behind: %s", error_cause(error))


class Backlog:
    """The stream has a backlog if it has not applied what Kafka had when we last asked."""

    def __init__(self, positions: Positions) -> None:
        self._positions, self._ends = positions, dict[str, int]()

    def is_there(self) -> bool:
        behind, ends = 0, {}
        for position in self._positions():
            for partition, end in enumerate(position.topic.end):
                lane = position.lane(partition)
                behind += max(self._ends.get(lane, end) - position.applied[partition], 0)
                ends[lane] = end
        self._ends = ends
        return behind > _SLACK_RECORDS


class _Schedule:
    def __init__(self, spark: SparkSession, settings: Settings, positions: Positions) -> None:
        self.stopping = threading.Event()
        self._spark, self._settings, self._backlog = spark, settings, Backlog(positions)
        self._period = settings.archive.every_minutes * 60

    def run(self) -> None:
        if sys.platform == "linux":  # elsewhere it would slow the whole process
            os.nice(NICENESS)
        soon = min(self._period, _SOON_SECONDS)
        due = time.monotonic() + soon
        while not self.stopping.wait(min(_TICK_SECONDS, soon)):
            is_busy = self._backlog.is_there()
            if time.monotonic() >= due:
                wait = soon
                with _logging_failure(self.stopping.is_set):
                    wait = max(self._take_turn(is_busy), soon)
                due = time.monotonic() + wait

    def _take_turn(self, is_busy: bool) -> float:
        """Gives the seconds until the next. The manifest tells if another job has had this one."""
        archiver, context = Archiver(self._settings), self._spark.sparkContext

        def going_on(commit: Commit) -> bool:
            if self.stopping.is_set() or not (commit.stands and commit.waiting):
                return False
            return not self._backlog.is_there() or archiver.is_at_risk()

        manifest = archiver.manifest()
        if time.time() < manifest.caught_up + self._period:
            METER.worked(0)
        elif not is_busy or archiver.is_at_risk():
            context.setJobGroup(_POOL, "Archiving", interruptOnCancel=True)
            context.setLocalProperty("spark.scheduler.pool", _POOL)
            # Spark never takes a core from a running task, so half are left to the stream.
            manifest = archiver.catch_up(
                self._spark, max(context.defaultParallelism // 2, 1), going_on
            )
        return manifest.caught_up + self._period - time.time()
