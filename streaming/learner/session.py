"""From the latest checkpoint onwards, for as long as nothing fails and no other learner starts."""

import logging
import time
from collections.abc import Callable
from typing import Any

import msgspec
from kafka.errors import KafkaError

from freshrank.core.model import Model
from freshrank.core.rules import rules_from
from freshrank.schemas.learning import HEARTBEAT_SECONDS, Status
from freshrank.schemas.settings import Settings
from freshrank.stores import kafka
from freshrank.stores.learnt.checkpoints import Checkpoint, Checkpoints, DamagedCheckpoint
from freshrank.stores.learnt.updates import split
from freshrank.stores.meters import Meter
from freshrank.stores.models import LiveModel, ModelStore
from freshrank.streaming.learner.history import History
from freshrank.streaming.learner.intake import Intake
from freshrank.streaming.learner.lanes import Cursor, Lanes, TopicsChanged
from freshrank.streaming.learner.state import Learner

_log = logging.getLogger(__name__)
METER = Meter("learner")
_ROUND_SECONDS = 0.5
_CHECKPOINT_SECONDS = 30
_HELD_WINDOWS = 2  # so that a click which is a little late is known to be late


class Superseded(Exception):
    """Another learner has opened a later run."""


class Session:
    def __init__(self, settings: Settings, live: LiveModel, clients: tuple[Any, Any, Any]) -> None:
        self._settings, self._live, self._files = settings, live, Checkpoints(settings)
        self._admin, reader, self._producer = clients
        self._lanes = Lanes(settings, self._admin, reader)
        model = live.current()
        self._learner = Learner(settings, model, self._training_end(model))
        self._intake, self._earlier = Intake(self._learner), self._read_checkpoint()
        self._learnt_to = self._resume(self._earlier) if self._earlier else {}
        held = _HELD_WINDOWS * rules_from(settings).attribution
        self._history = History(self._learner.table, held, self._lanes.offsets())
        self.run = self._number = self._next_update = 0
        self._published = self._saved = self._reported = time.monotonic()
        self._unpublished = self._unsaved = False
        self._told = ""

    def work(self, stopping: Callable[[], bool], until_caught_up: bool) -> None:
        self._open_run(self._earlier)
        self._earlier = None
        self._learner.rebuilding = True
        self._read(self._learnt_to, stopping)
        if not stopping():
            self._learner.rebuilding, self._unpublished = False, True
            try:
                self._learn(stopping, until_caught_up)
            except (KafkaError, TopicsChanged):
                self._save()  # the records that it holds may be gone from Kafka
                raise
            self._publish()
            self._save()
        self._report(running=False)

    def _learn(self, stopping: Callable[[], bool], until_caught_up: bool) -> None:
        while not stopping():
            started = time.monotonic()
            self._follow_model()
            self._read({cursor: cursor.end for cursor in self._lanes.joined}, stopping)
            if until_caught_up:
                return
            self._tend(0)
            time.sleep(max(started + _ROUND_SECONDS - time.monotonic(), 0))
            self._lanes.look()
            if self._lanes.lag():
                self._lanes.check()

    def _read(self, goals: dict[Cursor, int], stopping: Callable[[], bool]) -> None:
        lanes = self._lanes
        for step in lanes.steps({cursor: cursor.end for cursor in lanes.erasures}):
            self._intake.take(step)
        watch = METER.stopwatch()
        for step in lanes.steps(goals):
            watch.lap("read")
            self._intake.take(step)
            sent = max((records[-1].timestamp for _, records in step), default=0) / 1000
            self._history.passed(min(sent, time.time()), lanes.offsets())
            self._unpublished = self._unsaved = True
            watch.lap("learn")
            self._tend(sum(len(records) for _, records in step))
            watch.lap("write")
            if stopping():
                return

    def _tend(self, records: int) -> None:
        """Does whatever has come due."""
        now, own = time.monotonic(), self._settings.learn
        if not self._learner.rebuilding:
            self._follow_model()
            if self._unpublished and now - self._published >= own.publish_seconds:
                self._publish()
            if self._unsaved and now - self._saved >= _CHECKPOINT_SECONDS:
                self._publish()
                self._save()
        if now - self._reported >= HEARTBEAT_SECONDS:
            self._lanes.check()
            self._check_run()
            self._report()
        METER.worked(records, self._lanes.lag())

    def _training_end(self, model: Model) -> int:
        if not model.predicts_clicks:
            return 0
        manifest = ModelStore(self._settings).manifest(model.version)
        created = int(manifest.created.timestamp())
        # One row with a date far ahead must not keep everything before it from being counted.
        return min(int(manifest.report.get("ctr", {}).get("until", created)), created)

    def _read_checkpoint(self) -> Checkpoint | None:
        try:
            return self._files.read()
        except DamagedCheckpoint as error:
            _log.warning("%s Learning again from all that Kafka still has.", error)
            return None

    def _resume(self, checkpoint: Checkpoint) -> dict[Cursor, int]:
        """Turns the lanes back for a rebuild, and gives where that ends."""
        self._learner.restore(checkpoint)
        learnt_to = {}
        for cursor in self._lanes.joined:
            offset = checkpoint.offsets.get(cursor.lane.name, 0)
            learnt_to[cursor] = kept = min(max(offset, cursor.first), cursor.end)
            if lost := abs(offset - kept):
                self._learner.note(lost_records=lost)
                what = "deleted %d unlearnt" if offset < kept else "lost the last %d"
                _log.warning(f"Kafka has {what} records of %s, partition %d.", lost, *cursor.place)
            start = checkpoint.rebuild_from.get(cursor.lane.name, 0)
            self._lanes.seek(cursor, min(max(start, cursor.first), kept))
        gone = checkpoint.offsets.keys() - self._lanes.offsets().keys()
        for topic in sorted({name.partition(":")[0] for name in gone}):
            _log.warning("%s was recreated. Keeping what was learnt, and reading it anew.", topic)
        return learnt_to

    def _follow_model(self) -> None:
        if (model := self._live.current()).version != self._learner.version:
            self._check_run()
            before = self._learner.version
            self._learner.switch(model, self._training_end(model))
            _log.info(
                "Learning starts again from %s, which has replaced %s.", model.version, before
            )
            self._open_run(None)
            self._unpublished = True

    def _open_run(self, earlier: Checkpoint | None) -> None:
        """Its first checkpoint is the earlier one, or else the present state."""
        [topic] = kafka.our_topics(self._admin, self._settings, "learnt")
        self.run, self._number, self._next_update = self._files.new_run(), 0, topic.end[0]
        if earlier:
            whole = msgspec.structs.replace(earlier.whole, run=self.run, number=0)
            self._files.write(
                msgspec.structs.replace(earlier, whole=whole, next_update=self._next_update)
            )
        else:
            self._save()
        self._report()
        self._check_run()
        self._files.drop_before(self.run)

    def _check_run(self) -> None:
        if self._files.latest_run() > self.run:
            raise Superseded

    def _publish(self) -> None:
        if not self._unpublished:
            return
        self._check_run()
        topic, letters = self._settings.kafka.topic, self._intake.dead_letters
        sent = [
            self._producer.send(topic("dead-letters"), msgspec.json.encode(it)) for it in letters
        ]
        for part in split(self._learner.update(self.run, self._number + 1)):
            sent.append(
                self._producer.send(topic("learnt"), msgspec.msgpack.encode(part), partition=0)
            )
            self._number = part.number
        self._next_update = [future.get() for future in sent][-1].offset + 1
        letters.clear()
        self._unpublished, self._published = False, time.monotonic()
        self._report()

    def _save(self) -> None:
        whole, knowledge = self._learner.saved(self.run, self._number)
        served, feedback = self._history.starts()
        checkpoint = Checkpoint(
            whole=whole,
            knowledge=knowledge,
            next_update=self._next_update,
            offsets=self._lanes.offsets(),
            rebuild_from={
                cursor.lane.name: (served if cursor.kind == "served" else feedback)[
                    cursor.lane.name
                ]
                for cursor in self._lanes.joined
            },
        )
        self._files.write(checkpoint)
        self._unsaved, self._saved = False, time.monotonic()

    def _report(self, running: bool = True) -> None:
        learner, weights = self._learner, self._learner.weights
        online_loss, offline_loss = weights.losses()
        status = Status(
            version=learner.version,
            serving="online" if weights.online else "offline" if weights.trained else "interest",
            reason=weights.reason(),
            running=running,
            updated=time.time(),
            lag=self._lanes.lag(),
            examples=int(weights.scores["examples"][0]),
            clicks=int(weights.scores["clicks"][0]),
            online_loss=online_loss,
            offline_loss=offline_loss,
            weights=weights.moved(),
            ads=len(learner.counts),
            joins=dict(learner.joins),
        )
        if self._told not in ("", status.serving):
            _log.info("Workers now rank by: %s, because %s.", status.serving, status.reason)
        self._files.write_status(self.run, status, learner.arms.sums())
        self._told, self._reported = status.serving, time.monotonic()
