"""Kafka record values into columns of actions. A bad line is set aside; its neighbours count."""

import csv
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import compress
from typing import Any, NamedTuple, TypeVar

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from freshrank.core.arrays import DAY, Longs, Records
from freshrank.core.catalog import Catalog
from freshrank.core.exposure import CLICKED, DISMISSED, SHOWN
from freshrank.core.ids import NO_ID, id_key, id_keys
from freshrank.core.lookup import ABSENT, find_all
from freshrank.core.update import ACTION, FEEDBACK
from freshrank.schemas.messages import MAX_LINE_BYTES, Event, Feedback, Id
from freshrank.schemas.settings import Settings

Message = TypeVar("Message", Event, Feedback)
Places = Sequence[tuple[int, int]]  # a record's number, and a line within it from 1
_CSV_COLUMNS = ("user", "time", "behavior", "category", "brand")
_KINDS = {"impression": SHOWN, "click": CLICKED, "dismiss": DISMISSED}
_BAD_INPUT = (msgspec.DecodeError, ValueError, RecursionError, csv.Error)
_MILLISECONDS_FROM = 1e11  # as seconds, that is past the year 5000
_USER_FIELD = re.compile(rb'"user"\s*:\s*("(?:[^"\\]|\\.){1,2000}"|-?\d{1,256})')
_decode_event = msgspec.json.Decoder(Event).decode
_decode_feedback = msgspec.json.Decoder(Feedback).decode


class Reject(NamedTuple):
    record: int
    line: int  # within the record, from 1
    value: bytes
    reason: str


@dataclass(frozen=True)
class Decoded:
    users: Longs
    actions: Records  # ACTION
    records: Longs  # which record each came from
    names: dict[int, Id]  # the categories and brands that a key alone cannot give back
    rejects: list[Reject]


class Accepted(NamedTuple):
    """The good lines of some records, with their ids as given."""

    messages: list[Any]
    actions: Records  # ACTION
    records: Longs
    lines: Longs  # within the record, from 1


class _Lines:
    """The lines of some records, and what is wrong with each."""

    def __init__(self, values: pa.Array, void: Places) -> None:
        self._void = void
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
            except _BAD_INPUT:
                line = len(messages)
            if line not in self.faults:
                try:
                    messages.append(mend(self._whole(line, decode)))
                    continue
                except _BAD_INPUT as error:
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
            except _BAD_INPUT:
                return self.texts[line]
            if len(whole) <= MAX_LINE_BYTES:
                self.faults.update(dict.fromkeys(span[1:]))
                self.texts[line] = whole
                return whole
        return self.texts[line]

    def finish(self, users: Longs, actions: Records, names: dict[int, Id]) -> Decoded:
        for record, line in self._void:
            if 0 < line <= self._firsts[record + 1] - self._firsts[record]:
                self.faults[int(self._firsts[record]) + line - 1] = None
        if not self.faults:
            return Decoded(users, actions, self.records, names, [])
        good = self._good()
        rejects = [
            Reject(int(self.records[line]), line - self._span(line)[0] + 1, self.texts[line], why)
            for line, why in sorted(self.faults.items())
            if why
        ]
        return Decoded(users[good], actions[good], self.records[good], names, rejects)

    def accepted(self, messages: list[Message], actions: Records) -> Accepted:
        good = self._good()
        records = self.records[good]
        lines = np.flatnonzero(good) - self._firsts[records] + 1
        return Accepted(list(compress(messages, good.tolist())), actions[good], records, lines)

    def _good(self) -> Any:
        good = np.ones(len(self.texts), bool)
        good[list(self.faults)] = False
        return good


def _without_bom(line: bytes) -> bytes:
    return line.removeprefix(b"\xef\xbb\xbf").strip()


def _mend_event(line: bytes) -> Event:
    from freshrank.stores.tables.values import MISSING, BadValue, id_text

    line = _without_bom(line)
    if line.startswith((b"{", b"[")):
        return _decode_event(line)
    cells = [cell.strip() for cell in next(csv.reader([line.decode()], strict=True), [])]
    if len(cells) != len(_CSV_COLUMNS):
        raise ValueError(f"neither a JSON object nor the CSV columns {','.join(_CSV_COLUMNS)}")
    fields: dict[str, Id] = {}
    for name, cell in zip(_CSV_COLUMNS, cells, strict=True):
        if name in ("time", "behavior"):
            fields[name] = cell
        elif cell not in MISSING:
            try:
                key = id_key(text := id_text(cell))
            except BadValue as error:
                raise ValueError(f"{name} {error}") from None
            fields[name] = key if key >= 0 else text
    try:
        time = float(fields["time"])
    except ValueError:
        raise ValueError("the time is not Unix seconds or milliseconds") from None
    return msgspec.convert(fields | {"time": time}, Event)


def _seconds(times: Sequence[float | None], sent: Longs, lines: _Lines) -> Any:
    seconds, sent = np.array(times, np.float64), sent[lines.records]
    seconds = np.where(seconds >= _MILLISECONDS_FROM, seconds / 1000, seconds)
    for line in np.flatnonzero(np.isnan(seconds)).tolist():
        seconds[line] = sent[line] if times[line] is None else -1
    lines.reject(seconds < 0, "the time is before 1970, or not a number")
    latest = np.minimum(sent + DAY, 2**32 - 1)
    lines.reject(seconds > latest, "the time is more than a day after the record was sent")
    return np.clip(seconds, 0, latest)


def decode_events(
    values: pa.Array, sent: Longs, settings: Settings, catalog: Catalog, void: Places = ()
) -> Decoded:
    """`sent` holds each record's Kafka time, in seconds. The `void` lines are passed over."""
    lines = _Lines(values, void)
    events, actions, names = _events(lines, sent, settings, catalog)
    return lines.finish(id_keys([event.user for event in events])[0], actions, names)


def accepted_events(values: pa.Array, sent: Longs, settings: Settings) -> Accepted:
    """The lines that `decode_events` counts, with nothing filled in from their ads."""
    lines = _Lines(values, ())
    return lines.accepted(*_events(lines, sent, settings, None)[:2])


def _events(
    lines: _Lines, sent: Longs, settings: Settings, catalog: Catalog | None
) -> tuple[list[Event], Records, dict[int, Id]]:
    events = lines.decode(_decode_event, _mend_event, Event(0, ""))
    actions = np.empty(len(events), ACTION)
    actions["time"] = _seconds([event.time for event in events], sent, lines)
    behaviors, known = [event.behavior for event in events], settings.interest.behavior_codes()
    codes = {name: known.get(name.strip().lower(), FEEDBACK) for name in set(behaviors)}
    actions["kind"] = np.frombuffer(bytes(map(codes.__getitem__, behaviors)), np.uint8)
    lines.reject(
        actions["kind"] == FEEDBACK,
        lambda line: f"unknown behavior {behaviors[line][:40]!r}: see interest.weights",
    )
    actions["category"], categories = id_keys([event.category for event in events])
    actions["brand"], brands = id_keys([event.brand for event in events])
    actions["id"] = id_keys([event.id for event in events])[0]
    partial = np.flatnonzero((actions["category"] == NO_ID) | (actions["brand"] == NO_ID))
    ads = id_keys([events[line].ad for line in partial.tolist()])[0]
    if catalog is not None:
        _fill_from_ads(actions, partial, ads, catalog)
    _reject_bare(actions, partial[ads == NO_ID], lines)
    return events, actions, categories | brands


def _fill_from_ads(actions: Records, partial: Longs, ads: Longs, catalog: Catalog) -> None:
    rows = find_all(catalog.lookup, ads)
    known, cards = partial[rows != ABSENT], catalog.cards[rows[rows != ABSENT]]
    for name, axis in zip(("category", "brand"), catalog.axes, strict=True):
        given = actions[name][known]
        actions[name][known] = np.where(given == NO_ID, axis.lookup.keys[cards[name]], given)


def _reject_bare(actions: Records, bare: Longs, lines: _Lines) -> None:
    """Naming nothing at all is most likely a misspelt field, while an explicit null is meant."""
    for line in bare[actions["category"][bare] == actions["brand"][bare]].tolist():
        text = _without_bom(lines.texts[line])
        named = any(field in text for field in (b'"category"', b'"brand"', b'"ad"'))
        if text.startswith(b"{") and not named:
            lines.faults.setdefault(line, "the event has no category, brand or ad field")


def decode_feedback(values: pa.Array, sent: Longs, void: Places = ()) -> Decoded:
    lines = _Lines(values, void)
    reports, actions = _feedback(lines, sent)
    return lines.finish(id_keys([report.user for report in reports])[0], actions, {})


def accepted_feedback(values: pa.Array, sent: Longs) -> Accepted:
    lines = _Lines(values, ())
    return lines.accepted(*_feedback(lines, sent))


def _feedback(lines: _Lines, sent: Longs) -> tuple[list[Feedback], Records]:
    filler = Feedback(0, 0, 0, "impression")
    reports = lines.decode(_decode_feedback, lambda it: _decode_feedback(_without_bom(it)), filler)
    actions = np.zeros(len(reports), ACTION)
    actions["time"] = _seconds([report.time for report in reports], sent, lines)
    actions["kind"] = [FEEDBACK + _KINDS[report.kind] for report in reports]
    actions["category"] = id_keys([report.ad for report in reports])[0]
    actions["id"] = id_keys([report.request for report in reports])[0]
    return reports, actions


def named_users(line: bytes) -> set[int]:
    """The keys of the users that a refused line names, even if the rest of it is unreadable."""
    users: list[Id] = []
    with suppress(*_BAD_INPUT):
        users.append(_mend_event(line).user)
    with suppress(*_BAD_INPUT):
        users.append(next(csv.reader([_without_bom(line).decode()]), [""])[0].strip())
    for text in _USER_FIELD.findall(line):
        with suppress(*_BAD_INPUT):
            users.append(msgspec.json.decode(text, type=int | str))
    return set(map(id_key, users))
