"""Everything that one model version holds."""

from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa
from xxhash import xxh32_intdigest

from freshrank.core.arrays import Ints
from freshrank.core.catalog import Catalog
from freshrank.core.linear import Linear
from freshrank.core.profiles import Profiles
from freshrank.core.reranking import Reranker
from freshrank.core.taste import Taste
from freshrank.schemas.messages import Id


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

    def ad_ids(self, rows: Ints) -> list[Id]:
        """As they were given."""
        keys: list[int] = self.catalog.lookup.keys[rows].tolist()
        if self._has_integer_ads and min(keys, default=0) >= 0:  # such an id is its own key
            return list(keys)
        return given_ids(self.ad_labels, rows)

    @cached_property
    def _has_integer_ads(self) -> bool:
        return bool(pa.types.is_integer(self.ad_labels["id"].type))

    @property
    def predicts_clicks(self) -> bool:
        return len(self.linear.weights) > 0


def given_ids(labels: pa.Table, rows: Ints) -> list[Id]:
    """The ids of some rows of a model's labels, as they were given.

    Where live changes have mixed integers with text, `id` is text and `integer` marks the former.
    """
    taken = labels["id"].take(rows)
    ids: list[Id] = taken.to_pylist() if taken.null_count else taken.to_numpy().tolist()
    if "integer" in labels.column_names:
        marks = labels["integer"].take(rows).to_pylist()
        return [int(id_) if mark else id_ for id_, mark in zip(ids, marks, strict=True)]
    return ids
