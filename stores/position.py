"""Where the state in Redis stands in the topics that it is derived from."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from freshrank.schemas.settings import Settings
from freshrank.stores import kafka
from freshrank.stores.ledger import Ledger, lane_name


@dataclass(frozen=True)
class Position:
    topic: kafka.TopicInfo
    applied: list[int]  # by partition, the first offset that some shard lacks

    @property
    def lag(self) -> int:
        """In records."""
        return sum(max(end - at, 0) for at, end in zip(self.applied, self.topic.end, strict=True))

    def lane(self, partition: int) -> str:
        return lane_name(self.topic.name, self.topic.id, partition)


def read_position(admin: Any, name: str, ledgers: Sequence[Ledger]) -> Position:
    """Read the ledgers first: then none can be ahead of a topic that has lost nothing."""
    topic = kafka.topic_info(admin, name)
    lanes = [lane_name(topic.name, topic.id, number) for number in range(len(topic.end))]
    return Position(topic, [min(ledger.applied(lane) for ledger in ledgers) for lane in lanes])


def read_positions(admin: Any, settings: Settings, ledgers: Sequence[Ledger]) -> list[Position]:
    return [read_position(admin, settings.kafka.topic(name), ledgers) for name in kafka.STREAMED]
