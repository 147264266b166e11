"""Rows that no longer count: those of forgotten users, and dead lines that were sent again."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from freshrank.core.arrays import Longs
from freshrank.schemas.archive import Manifest
from freshrank.schemas.messages import Erasure, Resent
from freshrank.schemas.settings import Settings
from freshrank.stores import kafka
from freshrank.stores.ledger import RETIRED, Lane
from freshrank.stores.notices import read_notices

COLUMNS = ["user", "topic_id", "partition", "offset", "line"]
Source = tuple[str, int]  # a topic's id, and a partition
_LINE_BITS = 24


@dataclass(frozen=True)
class Removals:
    erased: dict[Source, tuple[Longs, Longs]]  # users in order, and the offset each counts from
    resent: dict[Source, list[int]]  # offset and line in one number
    notices: dict[str, int]  # how far their topics were read
    forgotten: list[int]  # the users whose erasures are new
    are_new: bool  # some may concern rows that are archived already

    def keeps(self, rows: pa.Table) -> NDArray[np.bool_]:
        """Takes the COLUMNS."""
        kept = np.ones(len(rows), bool)
        for source in self.erased.keys() | self.resent.keys():
            inside = pc.and_(
                pc.equal(rows["topic_id"], source[0]), pc.equal(rows["partition"], source[1])
            )
            own = np.flatnonzero(inside.to_numpy())
            users, offsets, lines = (rows[n].to_numpy()[own] for n in ("user", "offset", "line"))
            gone = np.isin(offsets << _LINE_BITS | lines, self.resent.get(source, []))
            if source in self.erased:
                forgotten, floors = self.erased[source]
                at = np.searchsorted(forgotten, users).clip(max=len(forgotten) - 1)
                gone |= (forgotten[at] == users) & (offsets < floors[at])
            kept[own[gone]] = False
        return kept


def read_removals(
    admin: Any, reader: Any, settings: Settings, manifest: Manifest, lanes: list[Lane]
) -> Removals:
    """Those that are new since the manifest, or concern records beyond it in the `lanes`."""
    erasures, marks = (
        kafka.topic_info(admin, settings.kafka.topic(name)) for name in ("erasures", "resent")
    )
    names = {(lane.topic_id, lane.partition): lane.name for lane in lanes}
    reached = dict.fromkeys(names, 0) | {_source(it): at for it, at in manifest.offsets.items()}
    former = reached.keys() - names.keys()
    floors: dict[Source, dict[int, int]] = defaultdict(dict)
    resent, forgotten, are_new = defaultdict(list), list[int](), False
    for offset, erasure in read_notices(reader, erasures, Erasure):
        user = erasure.user_key
        is_new = offset >= manifest.notices.get(erasures.id, 0)
        forgotten += [user] * is_new
        before = {source: erasure.before.get(name, 0) for source, name in names.items()}
        # All that an earlier incarnation of a topic held came before the erasure.
        for source, floor in (before | dict.fromkeys(former if is_new else (), RETIRED)).items():
            if floor > (0 if is_new else reached[source]):
                floors[source][user] = min(max(floor, floors[source].get(user, 0)), RETIRED)
    for offset, mark in read_notices(reader, marks, Resent):
        source = mark.topic_id, mark.partition
        is_new = offset >= manifest.notices.get(marks.id, 0)
        if source in reached and (is_new or mark.offset >= reached[source]):
            resent[source].append((mark.offset << _LINE_BITS | mark.line) % 2**63)
            are_new |= is_new
    erased = {source: np.array(sorted(own.items()), np.int64) for source, own in floors.items()}
    return Removals(
        {source: (pairs[:, 0].copy(), pairs[:, 1].copy()) for source, pairs in erased.items()},
        dict(resent),
        {topic.id: topic.end[0] for topic in (erasures, marks)},
        forgotten,
        are_new or bool(forgotten),
    )


def _source(lane: str) -> Source:
    _, topic_id, partition = lane.split(":")
    return topic_id, int(partition)
