"""Which rows of a log Kafka has.

Rows are numbered in time order. Each record's header says: "of the rows from `start` up to `end`,
all that belong in this partition, when there are so many partitions, are now in Kafka". Those
statements stay true whatever happens to other records, or to the number of partitions.
"""

import bisect

import numpy as np
from msgspec import Struct, field
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

HEADER = "freshrank-replay"
FORMAT = 1


class Checkpoint(Struct, kw_only=True):
    """What the headers say up to `offsets`, so that a resumed replay reads only those after."""

    v: int = FORMAT
    log: str  # the fingerprint
    round: int = 0  # counts --again
    attempt: int = 0  # counts starts
    done: bool = False
    offsets: dict[int, int] = field(default_factory=dict)
    # By number of partitions, then by partition: start, end, start, end ... in rising order.
    spans: dict[int, dict[int, list[int]]] = field(default_factory=dict)

    @property
    def stamp(self) -> bytes:
        """How the header of each of this replay's records begins."""
        return f"{FORMAT} {self.log} {self.round} ".encode()

    def serials(self, positions: NDArray[np.int64]) -> NDArray[np.int64]:
        """Numbers for rows: the same on resuming, and others for another log or round.

        They stay below 2**53, so that any reader of JSON keeps them exact.
        """
        return positions + (xxh3_64_intdigest(self.stamp) >> 12)

    def header(self, partitions: int, start: int, end: int) -> tuple[str, bytes]:
        return HEADER, b"%b%d %d %d" % (self.stamp, partitions, start, end)

    def note_header(self, partition: int, header: tuple[str, bytes | None]) -> bool:
        """Takes in a header found in the topic. False if it is not this replay's."""
        name, value = header
        if name != HEADER or not value or not value.startswith(self.stamp):
            return False
        partitions, start, end = map(int, value.removeprefix(self.stamp).split())
        self.note(partitions, partition, start, end)
        return True

    def note(self, partitions: int, partition: int, start: int, end: int) -> None:
        edges = self.spans.setdefault(partitions, {}).setdefault(partition, [])
        left, right = bisect.bisect_left(edges, start), bisect.bisect_right(edges, end)
        # An even index is outside every span, so the new edge stays.
        edges[left:right] = [start] * (1 - left % 2) + [end] * (1 - right % 2)

    def holds(self, positions: NDArray[np.int64], hashes: NDArray[np.int64]) -> NDArray[np.bool_]:
        held = np.zeros(len(positions), bool)
        for partitions, lanes in self.spans.items():
            homes = hashes % partitions
            for partition, edges in lanes.items():
                if edges[-1] > positions[0]:
                    rows = homes == partition
                    held[rows] |= np.searchsorted(edges, positions[rows], "right") % 2 == 1
        return held
