"""What the driver and the tasks of one commit share."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace
from pyspark.sql import SparkSession

from freshrank.core.ids import NO_ID
from freshrank.schemas.archive import Part
from freshrank.schemas.settings import Settings
from freshrank.stores.archive import Archive
from freshrank.streaming.archive.removals import Removals

Item = TypeVar("Item")
Result = TypeVar("Result")

PART_ROWS = 1 << 20  # the most that files are merged to
KEYS = {"events": "id", "feedback": "request"}  # what tells that two rows are about one thing


@dataclass(frozen=True)
class Step:
    settings: Settings
    archive: Archive
    claim: str
    time: int
    removals: Removals
    slots: int  # the most tasks to run at once

    def write(self, log: str, rows: pa.Table) -> Part:
        return replace(
            self.archive.write(self.claim, log, rows),
            keyed=pc.sum(pc.not_equal(rows[KEYS[log]], NO_ID)).as_py(),
            archived=pc.max(rows["archived"]).as_py(),
        )

    def spread(
        self,
        spark: SparkSession,
        work: Callable[[Iterable[Item]], Iterator[Result]],
        items: Sequence[Item],
    ) -> list[Result]:
        """Runs `work` in Spark's tasks, each on its share of the items."""
        if not items:
            return []
        shares = spark.sparkContext.parallelize(items, min(len(items), self.slots))
        return shares.mapPartitions(work).collect()
