"""Everything that one model version holds."""

from dataclasses import dataclass

import pyarrow as pa
from xxhash import xxh32_intdigest

from freshrank.core.arrays import Ints
from freshrank.core.catalog import Catalog
from freshrank.core.linear import Linear
from freshrank.core.profiles import Profiles
from freshrank.core.reranking import Reranker
from freshrank.core.taste import Taste
from freshrank.schemas.messages import Id

_INTEGERS = pa.int64()


@dataclass(frozen=True)
class Model:
    version: str
    catalog: Catalog
    tastes: tuple[Taste, Taste]  # by axis
    sources: tuple[str, ...]  # the names of the tastes' collaborative sources
    linear: Linear
    profiles: Profiles
    profile_values: dict[str, list[str]]
    # By catalog row: `id`, which `given_ids` reads, and a readable `name` or null.
    ad_labels: pa.Table
    axis_labels: tuple[pa.Table, pa.Table]
    reranker: Reranker | None = None
    # Once live changes add or empty a list of ads: a digest of which lists there are.
    lists_digest: int = 0

    @property
    def tag(self) -> int:
        """Marks the recall plans made for these lists of this version. Never 0: that is no plan."""
        return xxh32_intdigest(self.version.encode(), self.lists_digest) | 2

    @property
    def predicts_clicks(self) -> bool:
        return len(self.linear.weights) > 0


def given_ids(labels: pa.Table, rows: Ints) -> list[Id]:
    """The ids of some rows of a model's labels, as they were given.

    Where live changes have mixed integers with text, `id` is text and `integer` marks the former.
    """
    column = labels["id"]
    if column.type == _INTEGERS and column.num_chunks == 1 and not column.null_count:
        return list(column.chunk(0).to_numpy()[rows].tolist())  # far quicker for a few rows
    taken = column.take(rows)
    ids: list[Id] = taken.to_pylist() if taken.null_count else taken.to_numpy().tolist()
    if "integer" in labels.column_names:
        marks = labels["integer"].take(rows).to_pylist()
        return [int(id_) if mark else id_ for id_, mark in zip(ids, marks, strict=True)]
    return ids
