"""Writes files anew: to merge small ones, to mark clicks, and to take rows out."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial

import numpy as np
import pyarrow as pa
from pyspark.sql import SparkSession

from freshrank.core.arrays import DAY
from freshrank.schemas.archive import Part
from freshrank.streaming.archive import removals
from freshrank.streaming.archive.joining import JOINED, LATE, REPEAT, Edits
from freshrank.streaming.archive.step import PART_ROWS, Step

_WEEK = 7 * DAY  # no file spans more, so that whole files expire
Group = list[tuple[Part, Edits | None]]


def merge_plan(parts: Sequence[Part], now: int) -> list[list[Part]]:
    """Groups the parts of one log, in order, so that each group becomes one file.

    Within the running week a small file takes in only newer ones of at least half its size. So a
    row is rewritten, and small files pile up, only with the logarithm of a file's size.
    """
    groups: list[list[Part]] = []
    for part in (part for part in parts if part.rows <= PART_ROWS // 2):
        group, week = [part], part.archived // _WEEK
        while groups and groups[-1][0].archived // _WEEK == week:
            older, newer = (sum(it.rows for it in each) for each in (groups[-1], group))
            if older + newer > PART_ROWS or (older > 2 * newer and week == now // _WEEK):
                break
            group = groups.pop() + group
        groups.append(group)
    return groups + [[part] for part in parts if part.rows > PART_ROWS // 2]


def rewrite(
    spark: SparkSession, step: Step, parts: Sequence[Part], edits: Mapping[str, Edits]
) -> list[Part]:
    """The parts of one log after all changes, oldest first."""
    settled, work = [], []
    for group in merge_plan(parts, step.time):
        if len(group) > 1 or group[0].name in edits or step.removals.are_new:
            work.append([(part, edits.get(part.name)) for part in group])
        else:
            settled += group
    written = step.spread(spark, partial(_rewrite, step), work)
    return sorted([*settled, *written], key=lambda part: part.archived)


def _rewrite(step: Step, groups: Iterable[Group]) -> Iterator[Part]:
    for group in groups:
        first, edits = group[0]
        is_plain = len(group) == 1 and edits is None
        if is_plain and step.removals.keeps(step.archive.read(first, removals.COLUMNS)).all():
            yield first
        elif len(rows := pa.concat_tables(_edited(step, *member) for member in group)):
            yield step.write(first.table, rows)


def _edited(step: Step, part: Part, edits: Edits | None) -> pa.Table:
    rows = step.archive.read(part)
    verdicts = np.zeros(len(rows), np.uint8)
    if edits is not None:
        verdicts[edits.rows] = edits.verdicts
    for name, verdict in {"clicked": JOINED, "late": LATE}.items():
        if name in rows.column_names:
            marked = pa.array(rows[name].to_numpy() | (verdicts == verdict))
            rows = rows.set_column(rows.column_names.index(name), name, marked)
    return rows.filter(step.removals.keeps(rows) & (verdicts != REPEAT))
