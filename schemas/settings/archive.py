"""The Parquet archive of the topics."""

from typing import Annotated

from msgspec import Meta

from freshrank.schemas.settings.section import Count, Section


class ArchiveSettings(Section, frozen=True):
    dir: str = ""  # a path or URI; empty: under the home
    every_minutes: Annotated[float, Meta(ge=0, le=1440)] = 10.0  # 0: `stream` does not archive
    keep_days: Annotated[float, Meta(ge=0, le=36_500)] = 180.0  # from archiving; 0: for ever
    lookback_rows: Count = 50_000_000  # of each log, searched for repeats and for clicks' partners
