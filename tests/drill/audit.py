"""Compares the counts in Redis with the witness's, while the job runs."""

from collections import Counter

import numpy as np

from freshrank.core.state import HEADER
from freshrank.stores.ledger import Ledger, lane_name
from freshrank.stores.redis_client import REDIS_ERRORS, RedisUnavailableError, connect
from freshrank.stores.redis_keys import Keys
from tests.drill.waiting import require, wait_for

# A shard's ledger and its users' headers, as of one moment. KEYS: the ledger. ARGV: a pattern.
_SHARD = f"""#!lua flags=no-writes
local found = {{}}
for _, key in ipairs(redis.call('KEYS', ARGV[1])) do
  found[#found + 1] = {{key, redis.call('GETRANGE', key, 0, {HEADER.itemsize - 1})}}
end
return {{redis.call('HGETALL', KEYS[1]), found}}
"""


class Audit:
    def __init__(self, witness, settings):
        self._witness, self._settings, self.keys = witness, settings, Keys(settings)
        self._client = None

    def on_redis(self, work):
        """A connection that has failed may have an old map of the cluster, so it is dropped."""
        try:
            self._client = self._client or connect(self._settings)
            return work(self._client)
        except (*REDIS_ERRORS, RedisUnavailableError):
            self._client = None
            return None

    def ledgers(self):
        def read(client):
            pipeline = client.pipeline(transaction=False)
            for shard in range(self.keys.shards):
                pipeline.hgetall(self.keys.ledger(shard))
            return [Ledger.parse(reply) for reply in pipeline.execute()]

        return self.on_redis(read)

    def has_passed(self, topic, beyond=0):
        ledgers = self.ledgers()
        return bool(ledgers) and all(
            ledger.applied(lane_name(topic.name, topic.id, partition)) >= end + beyond
            for partition, end in enumerate(topic.end)
            for ledger in ledgers
        )

    def _shards(self, client):
        shards = []
        for shard in range(self.keys.shards):
            key = self.keys.ledger(shard)
            fields, states = client.eval(_SHARD, 1, key, key.removesuffix(b"ledger") + b"u:*")
            counts = np.frombuffer(b"".join(header for _, header in states), HEADER)["events"]
            users = [int(name.rpartition(b":")[2]) for name, _ in states]
            ledger = Ledger.parse(dict(zip(fields[::2], fields[1::2], strict=True)))
            shards.append((ledger, dict(zip(users, counts.tolist(), strict=True))))
        return shards

    def _applied(self, name, lane, ledgers):
        """Which of a lane's events lie before the offset in their shard's ledger."""
        limits = np.array([ledger.applied(name) for ledger in ledgers])
        return np.array(lane.offsets) < limits[self.keys.shards_of(np.array(lane.users))]

    def check(self):
        """Each user's count must be that of their events before their shard's offsets."""
        shards = wait_for("Redis", lambda: self.on_redis(self._shards))
        wait_for("Kafka", self._witness.read_events)
        ledgers, expected, found = [ledger for ledger, _ in shards], Counter(), Counter()
        for name, lane in self._witness.lanes.items():
            counted = self._applied(name, lane, ledgers) & ~np.array(lane.lost, bool)
            users, counts = np.unique(np.array(lane.users)[counted], return_counts=True)
            expected.update(dict(zip(users.tolist(), counts.tolist(), strict=True)))
        for _, counts in shards:
            found.update(counts)
        lost, doubled = (expected - found).total(), (found - expected).total()
        require(not lost + doubled, f"{lost} events are lost and {doubled} counted twice")
        return found.total()

    def write_off(self, name, ledgers, before):
        """Marks a lane's deleted events that had not been applied. Gives how many they are."""
        lane = self._witness.lanes[name]
        gone = ~self._applied(name, lane, ledgers) & (np.array(lane.offsets) < before)
        lane.lost = bytearray((np.array(lane.lost, bool) | gone).tobytes())
        return int(gone.sum())
