"""Kafka record values into columns of actions. A bad line is set aside; its neighbours count."""

import csv
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import compress
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa

from freshrank.core.arrays import DAY, Longs, Records
from freshrank.core.catalog import Catalog
from freshrank.core.exposure import CLICKED, DISMISSED, SHOWN
from freshrank.core.ids import NO_ID, id_key, id_keys
from freshrank.core.lookup import ABSENT, find_all
from freshrank.core.update import ACTION, FEEDBACK
from freshrank.schemas.messages import Event, Feedback, Id
from freshrank.schemas.settings import Settings
from freshrank.stores.lines import BAD_INPUT, Lines, Places, Reject, without_bom

_CSV_COLUMNS = ("user", "time", "behavior", "category", "brand")
FEEDBACK_KINDS = {"impression": SHOWN, "click": CLICKED, "dismiss": DISMISSED}
_MILLISECONDS_FROM = 1e11  # as seconds, that is past the year 5000
_USER_FIELD = re.compile(rb'"user"\s*:\s*("(?:[^"\\]|\\.){1,2000}"|-?\d{1,256})')
_decode_event = msgspec.json.Decoder(Event).decode
_decode_feedback = msgspec.json.Decoder(Feedback).decode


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


def _finish(
    lines: Lines, void: Places, users: Longs, actions: Records, names: dict[int, Id]
) -> Decoded:
    lines.pass_over(void)
    if not lines.faults:
        return Decoded(users, actions, lines.records, names, [])
    good = lines.good()
    return Decoded(users[good], actions[good], lines.records[good], names, lines.rejects())


def _accepted(lines: Lines, messages: list[Any], actions: Records) -> Accepted:
    good = lines.good()
    kept = list(compress(messages, good.tolist()))
    return Accepted(kept, actions[good], lines.records[good], lines.numbers()[good])


def _mend_event(line: bytes) -> Event:
    from freshrank.stores.tables.values import MISSING, BadValue, id_text

    line = without_bom(line)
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


def _seconds(times: Sequence[float | None], sent: Longs, lines: Lines) -> Any:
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
    lines = Lines(values)
    events, actions, names = _events(lines, sent, settings, catalog)
    return _finish(lines, void, id_keys([event.user for event in events])[0], actions, names)


def accepted_events(values: pa.Array, sent: Longs, settings: Settings) -> Accepted:
    """The lines that `decode_events` counts, with nothing filled in from their ads."""
    lines = Lines(values)
    return _accepted(lines, *_events(lines, sent, settings, None)[:2])


def _events(
    lines: Lines, sent: Longs, settings: Settings, catalog: Catalog | None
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


def _reject_bare(actions: Records, bare: Longs, lines: Lines) -> None:
    """Naming nothing at all is most likely a misspelt field, while an explicit null is meant."""
    for line in bare[actions["category"][bare] == actions["brand"][bare]].tolist():
        text = without_bom(lines.texts[line])
        named = any(field in text for field in (b'"category"', b'"brand"', b'"ad"'))
        if text.startswith(b"{") and not named:
            lines.faults.setdefault(line, "the event has no category, brand or ad field")


def decode_feedback(values: pa.Array, sent: Longs, void: Places = ()) -> Decoded:
    lines = Lines(values)
    reports, actions = _feedback(lines, sent)
    return _finish(lines, void, id_keys([report.user for report in reports])[0], actions, {})


def accepted_feedback(values: pa.Array, sent: Longs) -> Accepted:
    lines = Lines(values)
    return _accepted(lines, *_feedback(lines, sent))


def _feedback(lines: Lines, sent: Longs) -> tuple[list[Feedback], Records]:
    filler = Feedback(0, 0, 0, "impression")
    reports = lines.decode(_decode_feedback, lambda it: _decode_feedback(without_bom(it)), filler)
    actions = np.zeros(len(reports), ACTION)
    actions["time"] = _seconds([report.time for report in reports], sent, lines)
    actions["kind"] = [FEEDBACK + FEEDBACK_KINDS[report.kind] for report in reports]
    actions["category"] = id_keys([report.ad for report in reports])[0]
    actions["id"] = id_keys([report.request for report in reports])[0]
    return reports, actions


def named_users(line: bytes) -> set[int]:
    """The keys of the users that a refused line names, even if the rest of it is unreadable."""
    users: list[Id] = []
    with suppress(*BAD_INPUT):
        users.append(_mend_event(line).user)
    with suppress(*BAD_INPUT):
        users.append(next(csv.reader([without_bom(line).decode()]), [""])[0].strip())
    for text in _USER_FIELD.findall(line):
        with suppress(*BAD_INPUT):
            users.append(msgspec.json.decode(text, type=int | str))
    return set(map(id_key, users))
