"""Keeps the query running, and starts it again from Redis's ledgers whenever anything fails."""

import json
import logging
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from kafka.errors import KafkaError
from msgspec.structs import replace
from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession
from pyspark.sql.streaming.query import StreamingQuery

from freshrank.core.rules import rules_from
from freshrank.core.update import UnreadableStateError, Updater
from freshrank.schemas.errors import UserError
from freshrank.schemas.settings import Settings
from freshrank.stores.changes import reporting_bad_changes
from freshrank.stores.kafka import KafkaUnavailableError
from freshrank.stores.models import LiveModel
from freshrank.stores.redis_client import REDIS_ERRORS, RedisUnavailableError
from freshrank.stores.spark import error_cause, spark_session
from freshrank.streaming import monitor
from freshrank.streaming.archive import archiving
from freshrank.streaming.learner import learning
from freshrank.streaming.query import running_query
from freshrank.streaming.reconcile import LossError, Reconciler, Standing, reconciler
from freshrank.streaming.writer import BehindError

log = logging.getLogger(__name__)

_PASSING = (
    *REDIS_ERRORS,
    KafkaError,
    KafkaUnavailableError,
    RedisUnavailableError,
    BehindError,
    PySparkException,
    Py4JJavaError,
)
_WATCH_SECONDS, _GLANCE_SECONDS = 1.0, 0.05
_RETRY_SECONDS = 0.3
# Only --until-caught-up gives up, and only after this long without progress.
_PATIENCE_SECONDS = 600


def stream(
    settings: Settings,
    report: Callable[[Standing], None],
    *,
    until_caught_up: bool = False,
    accept_loss: bool = False,
    rebuild: bool = False,
    stopping: Callable[[], bool] = lambda: False,
) -> Standing:
    """Runs until interrupted or `stopping`, or until the backlog at its start is in Redis."""
    settings = replace(settings, home=str(settings.home_path))
    model = LiveModel(settings, ranks=False).current()
    job = _Job(settings, report, until_caught_up, stopping)
    job.persist(lambda checker: job.prepare(checker, accept_loss, rebuild))
    with ExitStack() as running:
        running.enter_context(reporting_bad_changes(settings))
        running.enter_context(learning(settings, until_caught_up, stopping))
        if not job.done:
            # Local workers then find the kernel compiled, and do not each compile it.
            with ThreadPoolExecutor(1) as meanwhile:
                meanwhile.submit(Updater(model, rules_from(settings)).compile)
                spark = running.enter_context(spark_session(settings, "stream"))
            running.enter_context(
                archiving(spark, settings, lambda: job.standing.positions, until_caught_up)
            )
            job.persist(lambda checker: job.run(checker, spark))
    return job.standing


def _refuse_lossy_rebuild(checker: Reconciler, accept_loss: bool) -> None:
    if not accept_loss and (expired := checker.expired()):
        raise UserError(
            f"A rebuild would lose what Kafka has deleted: {'; '.join(expired)}. "
            "Add --accept-loss to rebuild from the rest."
        )


class _Job:
    def __init__(
        self,
        settings: Settings,
        report: Callable[[Standing], None],
        until_caught_up: bool,
        stopping: Callable[[], bool],
    ) -> None:
        self._settings, self._report = settings, report
        self._until_caught_up, self._stopping = until_caught_up, stopping
        self._goal: dict[str, dict[int, int]] = {}
        self.standing, self.done = Standing([], {}, False), False
        self._progressed, self._told = time.monotonic(), ""

    def persist(self, attempt: Callable[[Reconciler], None]) -> None:
        """Repeats an attempt, with new connections, until it ends without a passing failure."""
        while not self._stopping():
            try:
                with reconciler(self._settings) as checker:
                    return attempt(checker)
            except _PASSING as error:
                # A server that cannot be reached at the start is most likely a wrong setting.
                if isinstance(error, UserError) and not self._goal:
                    raise
                cause = error_cause(error)
            monitor.restarted()
            if UnreadableStateError.__name__ in cause:
                raise UserError(str(UnreadableStateError()))
            if self._is_stuck():
                raise UserError(f"No progress for {_PATIENCE_SECONDS} s: {cause}")
            if cause != self._told:
                log.warning("Starting again from the offsets in Redis, after: %s", cause)
            self._told = cause
            time.sleep(_RETRY_SECONDS)
        self.done = True

    def prepare(self, checker: Reconciler, accept_loss: bool, rebuild: bool) -> None:
        if rebuild:
            _refuse_lossy_rebuild(checker, accept_loss)
            checker.ledgers.close_all()
        self.standing = checker.check(accept_loss)
        self._goal = {
            it.topic.name: dict(enumerate(it.topic.end)) for it in self.standing.positions
        }
        self.done = self._is_done(checker)

    def run(self, checker: Reconciler, spark: SparkSession) -> None:
        if spark.sparkContext._jsc.sc().isStopped():
            raise UserError(f"Spark has stopped ({self._told}). Start the job again.")
        self._check(checker)
        self._told = ""
        positions = self.standing.positions
        with running_query(
            spark, self._settings, positions, checker.void_ahead(positions)
        ) as query:
            try:
                self._watch(query, checker)
            except LossError:
                # Tasks may yet apply what they have fetched. The next check, with none, is exact.
                raise BehindError("Kafka seems to have lost records") from None

    def _is_stuck(self) -> bool:
        return self._until_caught_up and time.monotonic() - self._progressed > _PATIENCE_SECONDS

    def _is_done(self, checker: Reconciler) -> bool:
        return self._stopping() or (
            self._until_caught_up
            and all(
                checker.reaches(it, self._goal[it.topic.name]) for it in self.standing.positions
            )
        )

    def _check(self, checker: Reconciler) -> None:
        before, self.standing = self.standing, checker.check()
        if [it.applied for it in before.positions] != [
            it.applied for it in self.standing.positions
        ]:
            self._progressed = time.monotonic()
        if self.standing.reopened and any(any(it.applied) for it in before.positions):
            log.warning("Redis has lost some or all of its keys. Rebuilding them from Kafka.")
        monitor.checked(self.standing, checker.timings)
        self._report(self.standing)

    def _watch(self, query: StreamingQuery, checker: Reconciler) -> None:
        started_from, read = self.standing.positions, dict[str, dict[int, int]]()
        while not self._is_done(checker):
            _wait(query, for_backlog=not read)
            # Whatever Spark has finished reading must be in Redis by the time that we look.
            read = _offsets_read(query)
            self._check(checker)
            if self._is_stuck():
                raise BehindError("the query runs, but applies nothing")
            for now, start in zip(self.standing.positions, started_from, strict=True):
                passed = dict(enumerate(start.applied)) | read.get(now.topic.name, {})
                same = now.topic.id == start.topic.id and not self.standing.reopened
                if not (same and checker.reaches(now, passed)):
                    raise BehindError(f"Redis has lost data; rebuilding from {now.topic.name}")


def _wait(query: StreamingQuery, for_backlog: bool) -> None:
    """The first batch holds the whole backlog, so its end is worth a check at once."""
    step = _GLANCE_SECONDS if for_backlog else _WATCH_SECONDS
    for _ in range(round(_WATCH_SECONDS / step)):
        if query.awaitTermination(step):  # type: ignore[arg-type]
            raise BehindError("the query was stopped")
        if for_backlog and _offsets_read(query):
            return


def _offsets_read(query: StreamingQuery) -> dict[str, dict[int, int]]:
    progress = query._jsq.lastProgress()
    ends = json.loads(progress.sources()[0].endOffset() or "{}") if progress else {}
    return {topic: {int(p): offset for p, offset in own.items()} for topic, own in ends.items()}
