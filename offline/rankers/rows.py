"""Streams examples from Parquet in the form that serving gives a ranker."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from freshrank.core.arrays import Floats
from freshrank.core.linear import Linear
from freshrank.core.profiles import Profiles
from freshrank.core.rerankers import pieces, scored
from freshrank.core.reranking import Rerank, Shortlist
from freshrank.offline.ctr.examples import FIELD_COLUMNS, RECENT, field_matrix
from freshrank.offline.ctr.shortlists import shortlist_of
from freshrank.offline.ctr.tally import BINS, Tally, tally_of
from freshrank.offline.partitions import read_parquet


class Batch(NamedTuple):
    rows: Shortlist
    clicked: Floats


@dataclass(frozen=True)
class Rows:
    """The examples from `start` to before `end`. One file is in memory at a time."""

    files: Sequence[str]
    start: int
    end: int
    linear: Linear  # gives their logits
    profiles: Profiles | None = None  # to use in place of those that the examples were made with
    recent: bool = False

    def read(self, file: str, random: np.random.Generator | None = None) -> Batch:
        """Shuffling keeps a user's impressions of one second together, as one request."""
        columns = ["user", "time", "clicked", *FIELD_COLUMNS, *[RECENT.name] * self.recent]
        table = read_parquet(file, columns)
        table = table.filter((pc.field("time") >= self.start) & (pc.field("time") < self.end))
        rows = shortlist_of(table, field_matrix(table, self.profiles), self.linear)
        clicked = table["clicked"].to_numpy().astype(np.float32)
        if random is None or not len(table):
            return Batch(rows, clicked)
        turns = random.permutation(rows.request[-1] + 1).astype(np.int32)
        order = np.argsort(turns[rows.request], kind="stable")
        recent = rows.recent[np.argsort(turns)] if self.recent else rows.recent
        shuffled = Shortlist(
            rows.fields[order], turns[rows.request[order]], rows.logits[order], recent
        )
        return Batch(shuffled, clicked[order])

    def batches(self, size: int, random: np.random.Generator | None = None) -> Iterator[Batch]:
        """Each file is a random sample of users, so shuffling within files is enough."""
        for number in random.permutation(len(self.files)) if random else range(len(self.files)):
            whole = self.read(self.files[number], random)
            for part, rows in pieces(whole.rows, size):
                yield Batch(rows, whole.clicked[part])

    def tally(self, score: Rerank) -> Tally:
        total = np.zeros((2, BINS), np.int64)
        for rows, clicked in map(self.read, self.files):
            total += tally_of(scored(score, rows), clicked.astype(np.int64))
        return total
