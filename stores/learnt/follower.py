"""A worker's copy of what the learner knows: a checkpoint, and the updates since."""

import logging
import threading
import time
from contextlib import closing

import numpy as np
from kafka import TopicPartition

from freshrank.core.ad_counts import AdCounts
from freshrank.schemas.settings import Settings
from freshrank.stores import kafka
from freshrank.stores.learnt.checkpoints import Checkpoints
from freshrank.stores.learnt.updates import Update, decode

_log = logging.getLogger(__name__)
_RETRY_SECONDS, _LOOK_SECONDS = 1, 10
_MOST_WEIGHTS = 1 << 26


class Copy:
    """The state of one run."""

    def __init__(self, whole: Update) -> None:
        self.run, self.version = whole.run, whole.version
        self.changes, self.counts = np.zeros(0, np.float32), AdCounts()
        self.apply(whole)

    def apply(self, update: Update) -> None:
        changes, ads = update.arrays()
        changes = changes[changes["place"] < _MOST_WEIGHTS]
        if len(changes) and (last := int(changes["place"].max())) >= len(self.changes):
            self.changes = np.pad(self.changes, (0, (1 << last.bit_length()) - len(self.changes)))
        self.changes[changes["place"]] = changes["change"]
        self.counts.put(ads)
        self.number, self.online, self.partial = update.number, update.online, update.more


class Follower:
    """Hold `lock` to read `copy`."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self._checkpoints = settings, Checkpoints(settings)
        self.lock, self.stopped = threading.Lock(), threading.Event()
        self.copy: Copy | None = None
        self._next_update, self._warned = 0, False
        try:
            self._load()
        except Exception as error:
            self._warn(error)
        threading.Thread(None, self._run, "learnt", daemon=True).start()

    def _run(self) -> None:
        while not self.stopped.is_set():
            try:
                self._follow()
            except Exception as error:  # whatever went wrong, what is held still serves
                self._warn(error)
            self.stopped.wait(_RETRY_SECONDS)

    def _warn(self, error: Exception) -> None:
        if not self._warned:
            _log.warning("Serving without the latest online weights for now: %s", error)
        self._warned = True

    def _load(self) -> None:
        checkpoint, held = self._checkpoints.read(), self.copy
        if checkpoint is None:
            self.copy = None
            return
        whole, self._next_update = checkpoint.whole, checkpoint.next_update
        if not held or held.run != whole.run or held.number < whole.number:
            self.copy = Copy(whole)

    def _follow(self) -> None:
        """Returns once the updates no longer continue the copy, which then needs a checkpoint."""
        kafka.ensure_topics(self._settings, "learnt")
        place = TopicPartition(self._settings.kafka.topic("learnt"), 0)
        with closing(kafka.consumer(self._settings, auto_offset_reset="earliest")) as reader:
            reader.assign([place])
            end = reader.end_offsets([place])[place]
            self._load()
            reader.seek(place, min(self._next_update, end) if self.copy else end)
            self._warned, looked = False, time.monotonic()
            while not self.stopped.is_set():
                for record in reader.poll(timeout_ms=1000).get(place, ()):
                    # The checkpoint was read after `end`, so nothing before that calls for another.
                    if not self._take(decode(record.value)) and record.offset >= end:
                        return
                if time.monotonic() - looked > _LOOK_SECONDS:
                    if self._checkpoints.latest_run() != (self.copy.run if self.copy else 0):
                        return
                    looked = time.monotonic()

    def _take(self, update: Update | None) -> bool:
        """False if it lies ahead of the copy, and is not the next."""
        copy = self.copy
        if update is None or (copy and (update.run, update.number) <= (copy.run, copy.number)):
            return True
        if not copy or (update.run, update.number) != (copy.run, copy.number + 1):
            return False
        with self.lock:
            copy.apply(update)
        return True
