"""Kafka records into the learner, without those of erased users."""

import time
from typing import Any

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from freshrank.core.arrays import Ints, Longs
from freshrank.core.lookup import ABSENT, build_index, find_all
from freshrank.schemas.messages import DeadLetter, Erasure
from freshrank.stores.decoding import decode_feedback
from freshrank.stores.ledger import Lane
from freshrank.stores.lines import Reject
from freshrank.stores.notices import decode_notices
from freshrank.stores.served.records import decode
from freshrank.streaming.learner.lanes import Step
from freshrank.streaming.learner.state import Learner

_LETTER_BYTES = 48  # enough to tell what a record was, and too few to hold a user


class Intake:
    def __init__(self, learner: Learner) -> None:
        self._learner = learner
        # By user: the offsets of their erasure, and when it was sent.
        self._erasures: dict[int, tuple[dict[str, int], int]] = {}
        self._erased = build_index(np.empty(0, np.int64))
        self.dead_letters: list[DeadLetter] = []

    def take(self, step: Step) -> None:
        feedback = []
        for cursor, records in step:
            if cursor.kind == "erasures":
                self._erase(records)
            elif cursor.kind == "served":
                for record in records:
                    self._served(cursor.lane, record)
            else:
                feedback.append(self._feedback(cursor.lane, records))
        if feedback:
            self._learner.take_feedback(*map(np.concatenate, zip(*feedback, strict=True)))

    def _erase(self, records: list[Any]) -> None:
        users = []
        for record, erasure in decode_notices(records, Erasure):
            users.append(erasure.user_key)
            self._erasures[erasure.user_key] = erasure.before, record.timestamp
        self._erased = build_index(np.fromiter(self._erasures, np.int64, len(self._erasures)))
        self._learner.table.forget(np.array(users, np.int64))

    def _once_erased(self, users: Longs) -> tuple[Ints, list[tuple[dict[str, int], int]]]:
        rows = np.flatnonzero(find_all(self._erased, users) != ABSENT).astype(np.int32)
        return rows, [self._erasures[user] for user in users[rows].tolist()]

    def _served(self, lane: Lane, record: Any) -> None:
        try:
            served = decode(record.value)
        except ValueError as error:
            self._reject(lane, record, str(error))
            return
        rows, erasures = self._once_erased(served.requests["user"])
        kept = np.ones(len(served.requests), bool)
        kept[rows] = [record.timestamp > sent for _, sent in erasures]
        if not kept.all():
            items = served.items[np.repeat(kept, served.requests["items"])]
            served = served._replace(requests=served.requests[kept], items=items)
            served.requests.flags.writeable = served.items.flags.writeable = False  # as decoded
        self._learner.take_served(served)

    def _reject(self, lane: Lane, record: Any, reason: str) -> None:
        self._learner.note(bad_served_records=1)
        if not self._learner.rebuilding:
            start = (record.value or b"")[:_LETTER_BYTES]
            reject = Reject(0, 1, start, f"not a served record: {reason}")
            self.dead_letters.append(replace(reject.letter(lane, record.offset), truncated=True))

    def _feedback(self, lane: Lane, records: list[Any]) -> tuple[Longs, Any]:
        """Its bad lines are passed over: the streaming job makes them dead letters."""
        sent = np.array([record.timestamp for record in records], np.int64) // 1000
        values = pa.array([record.value for record in records], pa.binary())
        decoded = decode_feedback(values, np.where(sent > 0, sent, int(time.time())))
        users, actions, name = decoded.users, decoded.actions, lane.name
        rows, erasures = self._once_erased(users)
        if not len(rows):
            return users, actions
        offsets = np.array([record.offset for record in records])[decoded.records[rows]]
        gone = rows[offsets < [before.get(name, 0) for before, _ in erasures]]
        self._learner.note(erased_feedback=len(gone))
        return np.delete(users, gone), np.delete(actions, gone)
