"""Where the state in Redis stands in the topics that it is derived from."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from freshrank.stores import kafka
from freshrank.stores.ledger import Ledger, lane_name


@dataclass(frozen=True)
class Position:
    topic: kafka.TopicInfo
    applied: list[int]  # by partition, the first offset that some shard lacks

    @classmethod
    def of(cls, topic: kafka.TopicInfo, ledgers: Sequence[Ledger]) -> Self:
        """Read the ledgers first: then none can be ahead of a topic that has lost nothing."""
        lanes = [lane_name(topic.name, topic.id, number) for number in range(len(topic.end))]
        return cls(topic, [min(ledger.applied(lane) for ledger in ledgers) for lane in lanes])

    @property
    def lag(self) -> int:
        """In records."""
        return sum(max(end - at, 0) for at, end in zip(self.applied, self.topic.end, strict=True))

    def lane(self, partition: int) -> str:
        return lane_name(self.topic.name, self.topic.id, partition)
