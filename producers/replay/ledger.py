"""Keeps each replay's checkpoint in a compacted topic, and lets one process at a time run it."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import msgspec

from freshrank.producers.replay.checkpoint import FORMAT, Checkpoint
from freshrank.schemas.errors import UserError
from freshrank.stores.kafka import TopicInfo, read_range, topic_info
from freshrank.stores.progress import progress, stderr

SAVE_SECONDS = 0.5
SETTLE_SECONDS = 3.0  # for a dead process's last requests to land, and a live one to be heard


class AlreadyRunning(UserError):
    def __init__(self) -> None:
        super().__init__("Another replay of this log is running. Let it finish, or stop it first.")


@dataclass
class Ledger:
    admin: Any
    reader: Any
    writer: Any
    topic: str
    target: TopicInfo
    log: str
    _read_up_to: int = 0
    _last: Checkpoint | None = None

    def is_done(self) -> bool:
        self._refresh()
        return self._last is not None and self._last.done

    def claim(self, again: bool) -> Checkpoint:
        """Finds out what Kafka has of the log, and takes on the rest."""
        self._refresh()
        checkpoint = self._last
        if checkpoint and checkpoint.done and not again:
            raise AlreadyRunning
        if checkpoint and not checkpoint.done:
            with progress("Checking what an earlier replay delivered"):
                time.sleep(SETTLE_SECONDS)
                if self._refresh():
                    raise AlreadyRunning
                while not again and self._catch_up(checkpoint):
                    time.sleep(SAVE_SECONDS)
        if checkpoint is None or again:
            checkpoint = Checkpoint(
                log=self.log,
                round=checkpoint.round + 1 if checkpoint else 0,
                attempt=checkpoint.attempt if checkpoint else 0,
                offsets=dict(enumerate(self.target.end)),
            )
        checkpoint.attempt += 1
        if self._append(checkpoint):
            raise AlreadyRunning
        return checkpoint

    def save(self, checkpoint: Checkpoint) -> None:
        # An equal attempt started together with this one, and lost.
        if any(other.attempt > checkpoint.attempt for other in self._append(checkpoint)):
            raise AlreadyRunning

    @property
    def _key(self) -> bytes:
        return f"{self.target.id} {self.log}".encode()

    def _append(self, checkpoint: Checkpoint) -> list[Checkpoint]:
        """Writes, and returns what others wrote for this log since we last looked."""
        value = msgspec.json.encode(checkpoint)
        offset = self.writer.send(self.topic, value, self._key, partition=0).get().offset
        others = list(self._entries(self._read_up_to, offset))
        self._read_up_to = offset + 1
        return others

    def _refresh(self) -> bool:
        """Reads on. True if there was news of this log."""
        info = topic_info(self.admin, self.topic)
        entries = list(self._entries(max(self._read_up_to, info.first[0]), info.end[0]))
        self._read_up_to = info.end[0]
        self._last = entries[-1] if entries else self._last
        return bool(entries)

    def _entries(self, start: int, end: int) -> Iterator[Checkpoint]:
        for record in read_range(self.reader, self.topic, 0, start, end) if start < end else ():
            if record.key == self._key and record.value:
                entry = msgspec.json.decode(record.value)
                if entry["v"] != FORMAT:
                    raise UserError("A newer freshrank began this replay. Use that version.")
                yield msgspec.convert(entry, Checkpoint, str_keys=True)

    def _catch_up(self, checkpoint: Checkpoint) -> bool:
        """Reads the headers that came after the checkpoint. True if any were this replay's."""
        # Another producer's open transaction must not hide our records.
        now, found = topic_info(self.admin, self.target.name, committed=False), False
        for partition, (first, end) in enumerate(zip(now.first, now.end, strict=True)):
            start = checkpoint.offsets.get(partition, first)
            if start > end:
                raise UserError(
                    f"Kafka has lost records that it had confirmed: partition {partition} of "
                    f"{now.name} ends at {end}, not {start}. Send the whole log with --again."
                )
            if start < first:
                stderr.print(
                    f"Kafka no longer has offsets {start} to {first - 1} of partition {partition}. "
                    "Any rows of this log that were among them are sent again."
                )
            for record in read_range(self.reader, now.name, partition, max(start, first), end):
                for header in record.headers:
                    found |= checkpoint.note_header(partition, header)
            checkpoint.offsets[partition] = end
        return found
