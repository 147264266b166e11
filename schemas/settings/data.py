"""How a user's files map onto the four tables."""

from typing import Annotated, Literal

from msgspec import Meta, field, structs

from freshrank.schemas.settings.section import Section


class Spelling(Section, frozen=True):
    """How files are written. Each is worked out from the file when left empty."""

    delimiter: Annotated[str, Meta(pattern=r"^[\t -!#-~]?$")] = ""
    encoding: str = ""  # empty: UTF-8
    decimal: Literal["", ".", ","] = ""
    time_format: Annotated[str, Meta(pattern=r"^(|seconds|milliseconds|spreadsheet|.*%.*)$")] = ""
    time_zone: str = ""  # of times that name none; empty: UTC


class TableSettings(Spelling, frozen=True):
    file: str = ""  # within the data folder
    header: list[str] = field(default_factory=list)  # the column names, for a file without them
    columns: dict[str, str] = field(default_factory=dict)  # our name = the file's name


class DataSettings(Spelling, frozen=True):
    work_dir: str = ""  # where converted tables are kept; empty: under the home
    max_rejected: Annotated[float, Meta(ge=0, le=1)] = 0.05
    behaviors: TableSettings = field(default_factory=TableSettings)
    impressions: TableSettings = field(default_factory=TableSettings)
    ads: TableSettings = field(default_factory=TableSettings)
    profiles: TableSettings = field(default_factory=TableSettings)

    def table(self, kind: str) -> TableSettings:
        """One table's settings, with the shared spelling wherever it has none of its own."""
        own: TableSettings = getattr(self, kind, TableSettings())
        names = Spelling.__struct_fields__
        return structs.replace(own, **{n: getattr(own, n) or getattr(self, n) for n in names})
