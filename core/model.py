"""Everything that one model version holds."""

from dataclasses import dataclass

import pyarrow as pa
from xxhash import xxh32_intdigest

from freshrank.core.catalog import Catalog
from freshrank.core.linear import Linear
from freshrank.core.profiles import Profiles
from freshrank.core.taste import Taste


@dataclass(frozen=True)
class Model:
    version: str
    catalog: Catalog
    tastes: tuple[Taste, Taste]  # by axis
    sources: tuple[str, ...]  # the names of the tastes' collaborative sources
    linear: Linear
    profiles: Profiles
    profile_values: dict[str, list[str]]
    # By catalog row: `id` as it was given, and a readable `name` or null.
    ad_labels: pa.Table
    axis_labels: tuple[pa.Table, pa.Table]

    @property
    def tag(self) -> int:
        """Marks the recall plans that this version made. Never 0, which marks no plan."""
        return xxh32_intdigest(self.version.encode()) | 2

    @property
    def predicts_clicks(self) -> bool:
        return len(self.linear.weights) > 0
