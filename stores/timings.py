"""The stream's stage times and freshness, summed in Redis because its tasks run on many machines.

They differ from run to run, so they have a hash of their own, apart from the ledgers' counts.
"""

from collections.abc import Mapping, Sequence
from itertools import accumulate, chain

import numpy as np
from msgspec import Struct, field
from numpy.typing import NDArray

from freshrank.schemas.settings import Settings
from freshrank.stores.redis_client import Client
from freshrank.stores.redis_keys import Keys

STAGES = ("fetch", "decode", "read", "fold", "write")
FRESHNESS_BOUNDS = (0.025, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3, 0.5, 1, 2, 5, 15, 60, 300, 3600)
_BOUNDS_MS = np.array([round(1000 * bound) for bound in FRESHNESS_BOUNDS])
_BUCKETS = [*(f"fresh:{bound}" for bound in _BOUNDS_MS), "fresh:more"]
_PULSE_SECONDS = 10

# Sums of floats, because a rebuild's delays would overflow an integer.
_ADD = """#!lua flags=allow-oom
for i = 1, #ARGV, 2 do redis.call('HINCRBYFLOAT', KEYS[1], ARGV[i], ARGV[i + 1]) end
"""
_BEAT = """#!lua flags=allow-oom
redis.call('SET', KEYS[1], 1, 'EX', ARGV[1])
"""


class Freshness(Struct, frozen=True):
    """A histogram of the seconds from a record's Kafka timestamp until its events are in Redis."""

    # Events up to each of FRESHNESS_BOUNDS and above the one before; then those above them all.
    counts: list[int] = field(default_factory=lambda: [0] * len(_BUCKETS))
    seconds: float = 0.0

    def since(self, earlier: "Freshness") -> "Freshness":
        counts = [now - then for now, then in zip(self.counts, earlier.counts, strict=True)]
        # A count falls only when Redis has lost its data, and has started again.
        return self if min(counts) < 0 else Freshness(counts, self.seconds - earlier.seconds)

    def quantile(self, share: float) -> float | None:
        return quantile(self.counts, FRESHNESS_BOUNDS, share)


def quantile(counts: Sequence[int], bounds: Sequence[float], share: float) -> float | None:
    """Of a histogram, interpolated within a bucket as Prometheus does. None if it is empty."""
    rank, edges = share * sum(counts), (0, *bounds, bounds[-1])
    for at, (count, reached) in enumerate(zip(counts, accumulate(counts), strict=True)):
        if count and reached >= rank:
            return edges[at + 1] - (edges[at + 1] - edges[at]) * (reached - rank) / count
    return None


class Timings:
    def __init__(self, client: Client, settings: Settings) -> None:
        self._client, self._keys = client, Keys(settings)

    def add(
        self,
        stage_seconds: Mapping[str, float],
        delays_ms: NDArray[np.int64],
        events: NDArray[np.int64],
    ) -> None:
        """Takes delays, and the number of events that had each."""
        delays_ms = delays_ms.clip(min=0)  # a producer's clock may be ahead of ours
        counts = np.bincount(np.searchsorted(_BOUNDS_MS, delays_ms), events, len(_BUCKETS))
        sums: dict[str, float] = dict(zip(_BUCKETS, counts.tolist(), strict=True))
        sums["fresh:seconds"] = float((delays_ms / 1000 * events).sum())
        sums |= {f"stage:{stage}": round(spent, 6) for stage, spent in stage_seconds.items()}
        pairs = chain.from_iterable(pair for pair in sums.items() if pair[1])
        self._client.eval(_ADD, 1, self._keys.timings, *pairs)

    def read(self) -> tuple[dict[str, float], Freshness]:
        """The seconds spent in each stage, and the freshness, since Redis was empty."""
        stored = self._client.hgetall(self._keys.timings)
        sums = {name.decode(): float(value) for name, value in stored.items()}
        stages = {stage: sums.get(f"stage:{stage}", 0.0) for stage in STAGES}
        counts = [int(sums.get(bucket, 0)) for bucket in _BUCKETS]
        return stages, Freshness(counts, sums.get("fresh:seconds", 0.0))

    def beat(self) -> None:
        """Tells every machine, for some seconds, that a streaming job runs."""
        self._client.eval(_BEAT, 1, self._keys.pulse, _PULSE_SECONDS)

    def has_pulse(self) -> bool:
        return bool(self._client.exists(self._keys.pulse))
