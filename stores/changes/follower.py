"""Reads one topic of changes to its end, and then keeps up with it on a thread."""

import logging
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import closing
from typing import Any

import numpy as np
import pyarrow as pa
from kafka import TopicPartition
from kafka.errors import KafkaTimeoutError

from freshrank.core.arrays import Words
from freshrank.core.catalog import Catalog
from freshrank.core.edits import Edits, mark_paused, merge, no_edits
from freshrank.core.lookup import Index
from freshrank.schemas.errors import UserError
from freshrank.schemas.settings import Settings
from freshrank.stores import kafka
from freshrank.stores.changes.parsing import Parse
from freshrank.stores.changes.summary import load_summary, save_summary, summary_file

_log = logging.getLogger(__name__)
# The broker answers as soon as it has a record, so a long wait delays nothing and idles cheaply.
_READING = {"auto_offset_reset": "none", "fetch_max_wait_ms": 5000, "max_poll_records": 5000}
_GATHER_SECONDS = 0.05  # between reads of a trickle, as each has a fixed cost
_STALL_SECONDS = 30
_WARN_SECONDS = 60
_MERGE_LINES = 200_000
_SUMMARY_LINES = 20_000


class Follower:
    """Only pauses take effect on its thread. `edits` merges the rest on the caller's, of which
    there must be one, so that no slow work ever stands between a pause and its bit."""

    def __init__(
        self,
        settings: Settings,
        topic: kafka.TopicInfo,
        parse: Parse,
        earlier: Callable[[], list[bytes]] = list,
    ) -> None:
        """`earlier` gives records that must count even if the topic was replaced or cut."""
        if len(topic.end) > 1:
            raise UserError(
                f"{topic.name} has {len(topic.end)} partitions, so its changes have no order. "
                "Create it again with one."
            )
        self.topic, self._settings, self._parse = topic, settings, parse
        self.has_failed = False  # set when a read fails, for whoever checks the topic
        self._lock, self._stop = threading.Lock(), threading.Event()
        self._watched: list[tuple[weakref.ref[Words], Index]] = []
        self._waiting: list[pa.Table] = []
        self._erased, self._warn_at = False, 0.0
        schema = parse([]).changes.schema
        summary, self._offset = load_summary(settings, topic, schema)
        self._edits = merge(no_edits(schema), [summary])
        # The first change is saved at once, as a sign to commands that run without Kafka.
        self._unsaved = 0 if self._offset else _SUMMARY_LINES - 1
        if (not self._offset or self._offset < topic.first[0]) and (records := earlier()):
            self._waiting.append(parse(records).changes)
            self._erased = True
        if self._offset < topic.first[0]:
            self._offset = topic.first[0]
            _log.warning(
                "%s has lost its changes before offset %d. Set its retention.ms to -1, "
                "and send again those that still matter.",
                *(topic.name, self._offset),
            )
        reader = kafka.consumer(settings, **_READING)
        try:
            self._catch_up(reader)
        except BaseException:
            reader.close()
            raise
        threading.Thread(None, self._follow, topic.name, (reader,), daemon=True).start()

    def close(self) -> None:
        self._stop.set()

    def fits(self, now: kafka.TopicInfo, offset: int) -> bool:
        """Whether the topic still goes on from an `offset` that was taken before `now`."""
        is_same = now.id == self.topic.id and len(now.end) == 1
        return is_same and offset <= now.end[0] and now.first[0] <= self._offset

    @property
    def offset(self) -> int:
        return self._offset

    def edits(self) -> Edits:
        """All that has been read so far. The same object until more is."""
        with self._lock:
            parts, offset, erased = self._waiting[:], self._offset, self._erased
            self._erased = False
        self._edits = merge(self._edits, parts)
        with self._lock:
            del self._waiting[: len(parts)]
        self._unsaved += sum(map(len, parts))
        due = self._unsaved >= max(_SUMMARY_LINES, len(self._edits.rows) // 4)
        if due or (erased and summary_file(self._settings, self.topic.name).exists()):
            save_summary(self._settings, self.topic, self._edits.rows, offset)
            self._unsaved = 0
        return self._edits

    def keep_pausing(self, catalog: Catalog) -> None:
        """Makes the catalog's bitset right, and keeps it so for as long as anyone holds it."""
        paused = np.zeros_like(catalog.paused)
        mark_paused(paused, catalog.lookup, self._edits.rows)
        with self._lock:
            if self._waiting:
                mark_paused(paused, catalog.lookup, pa.concat_tables(self._waiting))
            # Each word goes straight to its value, so a paused ad never shows meanwhile.
            catalog.paused[:] = paused
            others = [it for it in self._watched if it[0]() is not catalog.paused]
            self._watched = [it for it in others if it[0]() is not None]
            self._watched.append((weakref.ref(catalog.paused), catalog.lookup))

    def _catch_up(self, reader: Any) -> None:
        place, heard = TopicPartition(self.topic.name, 0), time.monotonic()
        reader.assign([place])
        reader.seek(place, self._offset)
        while (offset := self._offset) < self.topic.end[0]:
            self._read(reader, kafka.CATCH_UP_POLL_MS)
            if self._offset > offset:
                heard = time.monotonic()
            elif time.monotonic() - heard > _STALL_SECONDS:
                raise KafkaTimeoutError(f"{self.topic.name} stopped at offset {offset}")
            if sum(map(len, self._waiting)) > max(_MERGE_LINES, len(self._edits.rows)):
                self.edits()

    def _follow(self, reader: Any) -> None:
        place = TopicPartition(self.topic.name, 0)
        with closing(reader):
            while not self._stop.is_set():
                try:
                    if self._read(reader, 2000) and self._offset >= (reader.highwater(place) or 0):
                        self._stop.wait(_GATHER_SECONDS)
                except Exception as error:  # whatever went wrong, nothing is skipped
                    self._warn("Cannot read %s for now: %r", self.topic.name, error)
                    self.has_failed = True
                    reader.seek(place, self._offset)
                    self._stop.wait(1)

    def _read(self, reader: Any, timeout_ms: int) -> bool:
        place = TopicPartition(self.topic.name, 0)
        records = reader.poll(timeout_ms).get(place)
        if not records:
            # Transaction markers have offsets too.
            self._offset = reader.position(place, timeout_ms=timeout_ms) or self._offset
            return False
        changes, rejects, erases = self._parse([record.value for record in records])
        with self._lock:
            self._waiting.append(changes)
            self._offset, self._erased = records[-1].offset + 1, self._erased or erases
            for reference, lookup in self._watched:
                if (paused := reference()) is not None:
                    mark_paused(paused, lookup, changes)
        if rejects:
            self._warn(
                "Skipping bad lines of %s, as at offset %d: %r. `stream` makes them dead letters.",
                *(self.topic.name, records[rejects[0].record].offset, rejects[0].reason[:200]),
            )
        return True

    def _warn(self, message: str, *values: object) -> None:
        if time.monotonic() >= self._warn_at:
            self._warn_at = time.monotonic() + _WARN_SECONDS
            _log.warning(message, *values)
