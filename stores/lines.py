"""Records that hold one JSON message or many, one on each line."""

import csv
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from freshrank.core.arrays import Longs, Records
from freshrank.schemas.messages import MAX_LINE_BYTES, DeadLetter
from freshrank.stores.ledger import Lane

Message = TypeVar("Message")
Places = Sequence[tuple[int, int]]  # a record's number, and a line within it from 1
BAD_INPUT = (msgspec.DecodeError, ValueError, RecursionError, csv.Error)
_KEPT_BYTES = 100_000


class Reject(NamedTuple):
    record: int
    line: int  # within the record, from 1
    value: bytes
    reason: str

    def letter(self, lane: Lane, offset: int) -> DeadLetter:
        return DeadLetter(
            topic=lane.topic,
            topic_id=lane.topic_id,
            partition=lane.partition,
            offset=offset,
            line=self.line,
            reason=self.reason[:500],
            value=self.value[:_KEPT_BYTES],
            truncated=len(self.value) > _KEPT_BYTES,
        )


class Lines:
    """The lines of some records, and what is wrong with each."""

    def __init__(self, values: pa.Array) -> None:
        trimmed = pc.ascii_trim_whitespace(
            values.fill_null(b"").cast(pa.binary()).view(pa.string())
        )
        split = pc.split_pattern(trimmed.view(pa.binary()), "\n")
        lines = split.flatten()
        self.records: Longs = pc.list_parent_indices(split).to_numpy()
        self._firsts = split.offsets.to_numpy()
        self.texts: list[bytes] = lines.to_numpy(zero_copy_only=False).tolist()
        self.faults: dict[int, str | None] = {}  # None: a blank line, or part of an earlier one
        too_long = pc.binary_length(lines).to_numpy() > MAX_LINE_BYTES
        self.reject(too_long, f"the line is longer than {MAX_LINE_BYTES:,} bytes")

    def reject(self, which: Any, reason: str | Callable[[int], str]) -> None:
        for line in np.flatnonzero(which).tolist():
            if line not in self.faults:
                self.faults[line] = reason if isinstance(reason, str) else reason(line)

    def decode(
        self, decode: Callable[[bytes], Message], mend: Callable[[bytes], Message], filler: Message
    ) -> list[Message]:
        """One message a line. `mend` has a second try at a line that `decode` refuses."""
        messages: list[Message] = []
        rest = iter(self.texts)
        while True:
            try:
                messages.extend(map(decode, rest))
                return messages
            except BAD_INPUT:
                line = len(messages)
            if line not in self.faults:
                try:
                    messages.append(mend(self._whole(line, decode)))
                    continue
                except BAD_INPUT as error:
                    blank = not self.texts[line].strip()
                    alone = len(self._span(line)) == 1
                    reason = "the JSON nests too deep" if type(error) is RecursionError else error
                    self.faults[line] = str(reason) if not blank else None
                    if blank and alone:
                        self.faults[line] = "the record is empty"
            messages.append(filler)

    def _span(self, line: int) -> range:
        return range(self._firsts[self.records[line]], self._firsts[self.records[line] + 1])

    def _whole(self, line: int, decode: Callable[[bytes], Message]) -> bytes:
        """The line; or its whole record, if that is one message printed over several lines."""
        span = self._span(line)
        if line == span[0] and len(span) > 1:
            whole = b"\n".join(self.texts[line : span.stop])
            try:
                decode(whole[:MAX_LINE_BYTES])
            except BAD_INPUT:
                return self.texts[line]
            if len(whole) <= MAX_LINE_BYTES:
                self.faults.update(dict.fromkeys(span[1:]))
                self.texts[line] = whole
                return whole
        return self.texts[line]

    def pass_over(self, places: Places) -> None:
        for record, line in places:
            if 0 < line <= self._firsts[record + 1] - self._firsts[record]:
                self.faults[int(self._firsts[record]) + line - 1] = None

    def good(self) -> Records:
        good = np.ones(len(self.texts), bool)
        good[list(self.faults)] = False
        return good

    def numbers(self) -> Longs:
        """Each line's place within its record, from 1."""
        return np.asarray(np.arange(len(self.texts)) - self._firsts[self.records] + 1)

    def rejects(self) -> list[Reject]:
        return [
            Reject(int(self.records[line]), line - self._span(line)[0] + 1, self.texts[line], why)
            for line, why in sorted(self.faults.items())
            if why
        ]


def without_bom(line: bytes) -> bytes:
    return line.removeprefix(b"\xef\xbb\xbf").strip()
