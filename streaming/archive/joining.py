"""Finds repeats among new rows, and joins clicks to impressions, by the stream's own kernel.

Tasks search the earlier files for rows about the same things as the new ones. Those are few, so the
driver then goes through each thing's rows in order.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pyspark.sql import SparkSession

from freshrank.core.arrays import Ints, Longs, Records
from freshrank.core.exposure import (
    CLICK,
    CLICKED,
    LATE_CLICK,
    OUTCOMES,
    REPEATED_EVENT,
    REPEATED_FEEDBACK,
    SHOWN,
)
from freshrank.core.ids import NO_ID
from freshrank.core.jit import lean_kernel
from freshrank.core.lookup import ABSENT, Index, build_index, find_all, group_rows, number_keys
from freshrank.core.rules import Rules, rules_from
from freshrank.core.state import User, clear, new_user
from freshrank.core.update import ACTION, FEEDBACK, apply_action
from freshrank.schemas.archive import Part
from freshrank.stores.decoding import FEEDBACK_KINDS
from freshrank.streaming.archive import removals
from freshrank.streaming.archive.step import KEYS, Step

REPEAT, JOINED, LATE = 1, 2, 3  # verdicts on a row
_ROW = np.dtype(
    [
        *((name, "<i8") for name in ("thing", "key", "ad", "time", "offset", "archived")),
        *((name, "<i4") for name in ("partition", "part", "row")),
        ("kind", "u1"),
        ("verdict", "u1"),  # as its file has it
    ]
)


class Edits(NamedTuple):
    """Changes to one file."""

    rows: Ints
    verdicts: NDArray[np.uint8]


def find_edits(
    spark: SparkSession, step: Step, earlier: Sequence[Part], new: Sequence[Part]
) -> dict[str, Edits]:
    """By file name. All the parts are of one log."""
    new = [part for part in new if part.keyed]
    if not new:
        return {}
    parts = [*new, *_latest(earlier, step.settings.archive.lookback_rows)]
    numbered = list(enumerate(parts))
    found = [_keyed_rows(step, number, part, None) for number, part in numbered[: len(new)]]
    search = partial(_search, step, np.concatenate([rows["thing"] for rows in found]))
    rows = np.concatenate([*step.spread(spark, search, numbered[len(new) :]), *found])
    rows = rows[np.lexsort([rows[name] for name in ("offset", "partition", "archived")])]
    verdicts = _verdicts(rows, rules_from(step.settings))
    # What was settled stays so, even if part of the evidence now lies beyond the lookback.
    changed = (verdicts != 0) & (rows["verdict"] == 0)
    changed &= (verdicts != REPEAT) | (rows["part"] < len(new))
    rows, verdicts = rows[changed], verdicts[changed]
    owners = {number: rows["part"] == number for number in np.unique(rows["part"]).tolist()}
    return {parts[n].name: Edits(rows["row"][own], verdicts[own]) for n, own in owners.items()}


def _latest(parts: Sequence[Part], rows: int) -> Iterator[Part]:
    for part in sorted(parts, key=lambda part: -part.archived):
        if part.keyed and rows > 0:
            yield part
            rows -= part.keyed


def _search(step: Step, things: Longs, parts: Iterable[tuple[int, Part]]) -> Iterator[Records]:
    wanted = build_index(things)
    return (_keyed_rows(step, number, part, wanted) for number, part in parts)


def _keyed_rows(step: Step, number: int, part: Part, wanted: Index | None) -> Records:
    """The part's rows that have a key and still count; or only those about the `wanted` things."""
    is_feedback, key = part.table == "feedback", KEYS[part.table]
    about = step.archive.read(part, ["user", key, *["ad"] * is_feedback])
    things = _hashes(about)
    chosen = about[key].to_numpy() != NO_ID
    if wanted is not None:
        chosen &= find_all(wanted, things) != ABSENT
    if not len(places := np.flatnonzero(chosen)):
        return np.zeros(0, _ROW)
    more = [*removals.COLUMNS, "time", "archived", *["kind", "clicked", "late"] * is_feedback]
    rest = step.archive.read(part, more).take(places)
    rows = np.zeros(len(places), _ROW)
    rows["part"], rows["row"], rows["thing"] = number, places, things[places]
    rows["key"] = about[key].to_numpy()[places]
    for name in ("time", "offset", "archived", "partition"):
        rows[name] = rest[name].to_numpy()
    if is_feedback:
        kinds = pc.index_in(rest["kind"], pa.array(FEEDBACK_KINDS.keys())).to_numpy()
        rows["kind"] = FEEDBACK + np.array(list(FEEDBACK_KINDS.values()))[kinds]
        rows["ad"] = about["ad"].to_numpy()[places]
        rows["verdict"] = JOINED * rest["clicked"].to_numpy() + LATE * rest["late"].to_numpy()
    return rows[step.removals.keeps(rest)]


def _hashes(keys: pa.Table) -> Longs:
    """Rows whose hashes merely collide do no harm: the kernel compares their ids."""
    bits = np.zeros(len(keys), np.uint64)
    for column in keys.columns:
        bits = (bits ^ column.to_numpy().view(np.uint64)) * np.uint64(0x9E3779B97F4A7C15)
        bits ^= bits >> np.uint64(29)
    return bits.view(np.int64)


def _verdicts(rows: Records, rules: Rules) -> NDArray[np.uint8]:
    actions = np.zeros(len(rows), ACTION)
    for name, column in {"category": "ad", "id": "key", "time": "time", "kind": "kind"}.items():
        actions[name] = rows[column]
    things, numbers = number_keys(rows["thing"])
    starts, order = group_rows(numbers, len(things.keys))
    verdicts, outcomes = np.zeros(len(rows), np.uint8), np.zeros(len(OUTCOMES), np.int64)
    _judge(actions, starts, order, rules, new_user(), outcomes, verdicts)
    return verdicts


@lean_kernel
def _judge(
    actions: Records,
    starts: Longs,
    order: Ints,
    rules: Rules,
    user: User,
    outcomes: Longs,
    verdicts: NDArray[np.uint8],
) -> None:
    for thing in range(len(starts) - 1):
        if starts[thing + 1] - starts[thing] == 1:
            continue
        clear(user)
        impression = click = order[starts[thing]]
        for row in order[starts[thing] : starts[thing + 1]]:
            outcomes[CLICK] = outcomes[LATE_CLICK] = 0
            outcomes[REPEATED_EVENT] = outcomes[REPEATED_FEEDBACK] = 0
            apply_action(user, actions[row], rules, outcomes)
            if outcomes[REPEATED_EVENT] or outcomes[REPEATED_FEEDBACK]:
                verdicts[row] = REPEAT
            elif actions[row]["kind"] == FEEDBACK + SHOWN:
                impression = row
            elif actions[row]["kind"] == FEEDBACK + CLICKED:
                click = row
            if outcomes[CLICK]:
                verdicts[impression] = verdicts[click] = JOINED
            elif outcomes[LATE_CLICK]:
                verdicts[click] = LATE
