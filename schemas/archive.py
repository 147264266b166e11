"""What the archive stores: two logs, and a manifest that names the files which count."""

import pyarrow as pa
from msgspec import Struct, field

from freshrank.schemas.tables import BEHAVIORS, id_fields

FORMAT = 1

_ORIGIN = [
    pa.field("topic_id", pa.string()),
    pa.field("partition", pa.int32()),
    pa.field("offset", pa.int64()),
    pa.field("line", pa.int32()),
    pa.field("archived", pa.int64()),  # Unix seconds, and different for each commit
]
_WHO_AND_WHEN = [*id_fields("user"), BEHAVIORS.field("time")]

EVENTS = pa.schema(
    [
        *_WHO_AND_WHEN,
        pa.field("behavior", pa.string()),
        *id_fields("category"),
        *id_fields("brand"),
        *id_fields("ad"),
        *id_fields("id"),
        *_ORIGIN,
    ]
)
FEEDBACK = pa.schema(
    [
        *_WHO_AND_WHEN,
        pa.field("kind", pa.string()),
        *id_fields("request"),
        *id_fields("ad"),
        *id_fields("slot"),
        pa.field("clicked", pa.bool_()),  # on an impression and a click that are joined
        pa.field("late", pa.bool_()),  # on a click that came after the window
        *_ORIGIN,
    ]
)
LOGS = {"events": EVENTS, "feedback": FEEDBACK}


class Part(Struct, frozen=True):
    """A Parquet file, which never changes."""

    name: str  # TABLE/FILE
    rows: int
    bytes: int
    keyed: int = 0  # rows that have an event id or a request id
    archived: int = 0  # when its latest row was

    @property
    def table(self) -> str:
        return self.name.partition("/")[0]


class Gap(Struct, frozen=True):
    """Records that Kafka lost before they were archived."""

    lane: str
    start: int
    end: int | None  # None: the topic is gone, and nobody knows where it ended

    def __str__(self) -> str:
        topic, _, partition = self.lane.split(":")
        if self.end is None:
            lost = f"the topic was recreated, and any records from offset {self.start} on are gone"
        elif self.end < self.start:
            lost = f"Kafka lost its records from offset {self.end} on, of which those before "
            lost += f"{self.start} are archived"
        else:
            lost = f"offsets {self.start} to {self.end - 1} were deleted before they were archived"
        return f"{topic} partition {partition}: {lost}"


class Manifest(Struct, frozen=True, kw_only=True):
    """The whole archive at one moment: `parts` hold each record before `offsets` once."""

    v: int = FORMAT
    topic_prefix: str
    time: int = 0  # of the commit
    caught_up: int = 0  # when a run last reached the ends of the topics
    offsets: dict[str, int] = field(default_factory=dict)  # by lane
    notices: dict[str, int] = field(default_factory=dict)  # the same, of erasures and resent lines
    parts: list[Part] = field(default_factory=list)
    sources: str = ""  # what the ads, profiles and names were made from
    replaced: dict[str, int] = field(default_factory=dict)  # files left for readers, and since when
    gaps: list[Gap] = field(default_factory=list)

    def parts_of(self, table: str) -> list[Part]:
        return [part for part in self.parts if part.table == table]
