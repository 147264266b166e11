"""Sends records with back-pressure, and checks that each arrives."""

import time
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any

from freshrank.producers.replay.checkpoint import Checkpoint
from freshrank.producers.replay.ledger import SAVE_SECONDS, Ledger
from freshrank.producers.replay.records import Record
from freshrank.schemas.errors import UserError
from freshrank.stores.kafka import topic_info
from freshrank.stores.meters import Meter

_MAX_WAITING_BYTES = 8 << 20
_RECORD_OVERHEAD = 1000  # the client's own objects
_METER = Meter("replay")


class Sender:
    def __init__(
        self, ledger: Ledger, checkpoint: Checkpoint, advance: Callable[[float], None]
    ) -> None:
        self.delivered = 0
        self._ledger, self._checkpoint, self._advance = ledger, checkpoint, advance
        self._partitions = len(ledger.target.end)
        self._ends = [0] * self._partitions
        self._waiting: deque[tuple[Any, Record, int]] = deque()
        self._waiting_bytes = self._shown = 0
        self._saved = time.monotonic()
        self._clock = 0.0

    def send(self, record: Record) -> None:
        self.keep_up()
        start, self._ends[record.partition] = self._ends[record.partition], record.end
        header = self._checkpoint.header(self._partitions, start, record.end)
        future = self._ledger.writer.send(
            self._ledger.target.name, record.value, record.key, [header], record.partition
        )
        self._waiting.append((future, record, start))
        self._waiting_bytes += len(record.value) + _RECORD_OVERHEAD
        while self._waiting_bytes > _MAX_WAITING_BYTES:
            self._confirm_oldest()

    def send_on_time(self, records: Iterable[Record], due: Iterable[float]) -> None:
        """Sends each record so many seconds after the first that was sent this way."""
        for record, seconds in zip(records, due, strict=True):
            self._clock = self._clock or time.monotonic()
            while (left := self._clock + seconds - time.monotonic()) > 0:
                time.sleep(min(left, SAVE_SECONDS))
                self.keep_up()
            self.send(record)

    def keep_up(self) -> None:
        """Saves the checkpoint when that is due, which also shows others that we are alive."""
        if time.monotonic() - self._saved >= SAVE_SECONDS:
            while self._waiting and self._waiting[0][0].is_done:
                self._confirm_oldest()
            self._save()

    def finish(self) -> None:
        while self._waiting:
            self._confirm_oldest()
        if topic_info(self._ledger.admin, self._ledger.target.name).id != self._ledger.target.id:
            raise self._topic_replaced()
        self._checkpoint.done, self._checkpoint.spans = True, {}
        self._save()

    def _save(self) -> None:
        self._ledger.save(self._checkpoint)
        self._advance(self.delivered - self._shown)
        _METER.worked(self.delivered - self._shown, len(self._waiting))
        self._saved, self._shown = time.monotonic(), self.delivered

    def _confirm_oldest(self) -> None:
        future, record, start = self._waiting.popleft()
        offset = future.get().offset
        # A retry that the broker knew for a duplicate is confirmed without an offset.
        if offset >= 0:
            if offset < self._checkpoint.offsets.get(record.partition, 0):
                raise self._topic_replaced()
            self._checkpoint.offsets[record.partition] = offset + 1
        self._checkpoint.note(self._partitions, record.partition, start, record.end)
        self._waiting_bytes -= len(record.value) + _RECORD_OVERHEAD
        self.delivered += record.rows

    def _topic_replaced(self) -> UserError:
        return UserError(
            f"{self._ledger.target.name} was recreated or lost records during the replay. "
            "Send the whole log with --again."
        )
