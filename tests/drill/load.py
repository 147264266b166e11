"""Beside the replay: a steady flow of requests, and of events and feedback that have no key."""

import random
import threading
import time
from collections import Counter
from typing import NamedTuple

import msgspec

from freshrank.stores import kafka
from tests.drill.waiting import require

_TICK_SECONDS = 0.25
_REQUESTS_PER_PARTITION = 2
_FIELDS = ("user", "time", "behavior", "category", "brand")
_PINNED_USERS = 10**9  # added to the log's ids
VIEWERS = range(10**12, 10**12 + 500)  # users who have feedback, and no events


class Asked(NamedTuple):
    user: int
    partition: int
    at: float


class Load:
    """Each tick reaches every partition. Hold `lock` to pause it."""

    def __init__(self, settings, log, seed):
        self._settings, self._log, self._random = settings, log, random.Random(seed)
        self.event_partitions = self.request_partitions = settings.kafka.partitions
        self.events, self.asked = Counter(), {}
        self.feedback = {"impression": Counter(), "click": Counter()}  # by user
        self.lock, self._over = threading.Lock(), threading.Event()
        self._producer, self._futures, self._errors = kafka.producer(settings), [], []
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def _run(self):
        while not self._over.wait(_TICK_SECONDS):
            with self.lock:
                self._futures = [it for it in self._futures if not it.succeeded()]
                try:
                    self._tick()
                except Exception as error:
                    self._errors.append(error)

    def _tick(self):
        for partition in range(self.event_partitions):
            user, *rest = self._random.choice(self._log)
            # A quarter of the log's users get events on any partition, so that tasks collide.
            self._send_event((user - user % 4, *rest), partition)
            # These users keep to one partition, so their order stays fixed as partitions are added.
            self._send_event((_PINNED_USERS * (1 + partition) + user % 100, *rest), partition)
        for partition in list(range(self.request_partitions)) * _REQUESTS_PER_PARTITION:
            id_, user = len(self.asked), self._random.choice(self._log)[0]
            asked = Asked(user, partition, time.time())
            self._send("requests", {"id": id_, "user": user}, partition)
            self.asked[id_] = asked
        self._send_feedback()

    def _send_feedback(self):
        """In any order and on any partition, and sometimes twice."""
        user, ad = self._random.choice(VIEWERS), self._random.randint(1, 100)
        kinds = ["impression", "click"][: self._random.randint(1, 2)]
        about = {"request": f"page-{len(self.asked)}", "user": user, "ad": ad, "time": time.time()}
        copies = kinds + self._random.sample(kinds, self._random.randint(0, 1))
        for kind in self._random.sample(copies, len(copies)):
            partition = self._random.randrange(self.request_partitions)
            self._send("feedback", about | {"kind": kind}, partition)
        for kind in kinds:
            self.feedback[kind][user] += 1

    def _send_event(self, row, partition):
        self._send("events", dict(zip(_FIELDS, row, strict=True)), partition)
        self.events[row] += 1

    def _send(self, topic, message, partition):
        topic, value = self._settings.kafka.topic(topic), msgspec.json.encode(message)
        self._futures.append(self._producer.send(topic, value, partition=partition))

    def flush(self):
        for future in self._futures:
            future.get()
        require(not self._errors, f"the drill's own producer failed: {self._errors[:1]}")

    def reconnect(self):
        """For a topic that has changed. Hold the lock."""
        self.flush()
        self._producer.close()
        self._producer = kafka.producer(self._settings)

    def stop(self):
        self._over.set()
        self._thread.join()
        self.flush()

    def close(self):
        self._over.set()
        self._producer._sender.force_close()
