"""Which records to read next, and which are gone."""

from collections.abc import Sequence
from typing import NamedTuple

from kafka.errors import StaleMetadata

from freshrank.schemas.archive import Gap, Manifest
from freshrank.stores.kafka import TopicInfo
from freshrank.stores.ledger import Lane


class Span(NamedTuple):
    """Offsets of one partition."""

    lane: Lane
    start: int
    end: int

    @property
    def size(self) -> int:
        return self.end - self.start


def unarchived(manifest: Manifest, topics: Sequence[TopicInfo]) -> tuple[list[Span], list[Gap]]:
    """What each partition has beyond the manifest, and the losses that it does not yet list.

    Describe the topics after reading the manifest: then it cannot be ahead of a sound topic.
    """
    spans, gaps = [], []
    for topic in topics:
        for partition, (first, end) in enumerate(zip(topic.first, topic.end, strict=True)):
            lane = Lane(topic.name, topic.id, partition)
            reached = manifest.offsets.get(lane.name, 0)
            start = max(first, min(reached, end))
            if start != reached:
                gaps.append(Gap(lane.name, reached, start))
            spans.append(Span(lane, start, max(start, end)))
    known = {it.lane.name for it in spans} | {gap.lane for gap in manifest.gaps if gap.end is None}
    for name in sorted(manifest.offsets.keys() - known):
        if any(topic.id == name.split(":")[1] for topic in topics):
            raise StaleMetadata(f"a broker does not yet know {name}")
        gaps.append(Gap(name, manifest.offsets[name], None))
    return spans, gaps


def first_records(spans: Sequence[Span], records: int) -> list[Span]:
    """About so many records in all. Each partition gives the same share, so they keep in step."""
    total = max(sum(span.size for span in spans), records, 1)
    return [span._replace(end=span.start - (-span.size * records // total)) for span in spans]
