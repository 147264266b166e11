"""Each shard's ledger: how far into each Kafka partition its users' states reach.

A ledger moves only together with those states, by compare-and-set. That is why a record counts
once however often it is read, and why a stale or doubled task changes nothing.
"""

import secrets
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Literal

import msgspec

from freshrank.schemas.errors import UserError
from freshrank.schemas.settings import Settings
from freshrank.stores.redis_client import Client, primaries
from freshrank.stores.redis_keys import Keys

LEDGER_FORMAT = 1
APPLIED, ERASED_BEFORE, COUNT = "at:", "erased:", "count:"
# The offset of a lane whose topic is gone. Being past every record, it fences the tasks left over.
RETIRED = 2**62

# Nothing may be wiped once the shard is in use, even by a second job that started with the first.
_WIPE = """#!lua flags=allow-oom
if redis.call('HEXISTS', KEYS[1], 'layout') == 1 then return 0 end
return redis.call('UNLINK', unpack(KEYS, 2))
"""
# `origin` tells this ledger from any that the shard had before, and so does the first epoch.
_BEGIN = """#!lua flags=allow-oom
redis.call('HSETNX', KEYS[1], 'origin', ARGV[1])
redis.call('HSETNX', KEYS[1], 'epoch', ARGV[1])
"""
# Fails quietly if the ledger was replaced or set back after its preparation began.
_OPEN = """#!lua flags=allow-oom
local ledger = redis.call('HMGET', KEYS[1], 'origin', 'epoch')
if ledger[1] ~= ARGV[1] or tonumber(ledger[2]) < tonumber(ARGV[2]) then return 0 end
redis.call('HSETNX', KEYS[1], 'layout', ARGV[3])
return redis.call('HSET', KEYS[1], 'erasures', ARGV[4])
"""
_SKIP = """#!lua flags=allow-oom
for i = 2, #ARGV do
  if tonumber(redis.call('HGET', KEYS[1], ARGV[i]) or -1) < tonumber(ARGV[1]) then
    redis.call('HSET', KEYS[1], ARGV[i], ARGV[1])
  end
end
"""
# Fails quietly if the ledger was set back from the offsets that the note is true of.
_NOTE = """#!lua flags=allow-oom
for i = 3, #ARGV, 2 do
  if tonumber(redis.call('HGET', KEYS[1], ARGV[i]) or 0) < tonumber(ARGV[i + 1]) then return 0 end
end
return redis.call('HSET', KEYS[1], ARGV[1], ARGV[2])
"""
_REWIND = """#!lua flags=allow-oom
for i = 2, #ARGV do
  if tonumber(redis.call('HGET', KEYS[1], ARGV[i]) or 0) > tonumber(ARGV[1]) then
    redis.call('HSET', KEYS[1], ARGV[i], ARGV[1])
  end
end
"""


def lane_name(topic: str, topic_id: str, partition: int) -> str:
    """One partition of one incarnation of a topic."""
    return f"{topic}:{topic_id}:{partition}"


@dataclass(frozen=True)
class Lane:
    topic: str
    topic_id: str
    partition: int

    @cached_property
    def name(self) -> str:
        return lane_name(self.topic, self.topic_id, self.partition)


def layout(settings: Settings) -> str:
    """The settings that stored states depend on."""
    interest = settings.interest
    return msgspec.json.encode(
        {
            "format": LEDGER_FORMAT,
            "redis.shards": settings.redis.shards,
            "kafka.topic_prefix": settings.kafka.topic_prefix,
            "interest.weights": list(interest.weights.items()),
            "interest.fast_half_life_hours": interest.fast_half_life_hours,
            "interest.slow_half_life_hours": interest.slow_half_life_hours,
        }
    ).decode()


@dataclass(frozen=True)
class Ledger:
    fields: Mapping[str, str]

    @classmethod
    def parse(cls, reply: Mapping[bytes, bytes]) -> "Ledger":
        return cls({name.decode(): value.decode() for name, value in reply.items()})

    @property
    def is_open(self) -> bool:
        return "layout" in self.fields

    def applied(self, lane: str) -> int:
        """The first offset that is not yet in the shard's states."""
        return int(self.fields.get(APPLIED + lane, 0))

    def erased_before(self, lane: str) -> int:
        return int(self.fields.get(ERASED_BEFORE + lane, 0))

    def reached(self, topic: Literal["erasures", "resent"], topic_id: str) -> int:
        """The first notice that the shard has yet to deal with, or -1 if the topic is new to it."""
        known, _, offset = self.fields.get(topic, "").rpartition(":")
        return int(offset) if known == topic_id else -1

    def numbers(self, prefix: str) -> dict[str, int]:
        named = self.fields.items()
        return {name[len(prefix) :]: int(value) for name, value in named if name.startswith(prefix)}


class Ledgers:
    def __init__(self, client: Client, settings: Settings) -> None:
        self._client, self._keys, self._layout = client, Keys(settings), layout(settings)

    def read(self) -> list[Ledger]:
        """Every shard's ledger. Refuses state that was built with other settings."""
        pipeline = self._client.pipeline(transaction=False)
        for shard in range(self._keys.shards):
            pipeline.hgetall(self._keys.ledger(shard))
        ledgers = [Ledger.parse(reply) for reply in pipeline.execute()]
        for other in {ledger.fields.get("layout", self._layout) for ledger in ledgers}:
            stored, wanted = msgspec.json.decode(other), msgspec.json.decode(self._layout)
            for name in wanted:
                if stored.get(name) != wanted[name]:
                    raise UserError(
                        f"The state in Redis was built with {name} = {stored.get(name)}, not "
                        f"{wanted[name]}. Put that back, or use another `redis.key_prefix`, or "
                        "run `freshrank stream --rebuild`."
                    )
        return ledgers

    def close_all(self) -> None:
        """Drops every ledger, so that the states are wiped and rebuilt."""
        for key in list(self._scan("ledger")):
            self._client.delete(key)

    def wipe(self) -> list[Ledger]:
        """Deletes the states that no open ledger accounts for. Gives the ledgers to `open`."""
        self._on_each(_BEGIN, secrets.randbits(48))
        ledgers, found = self.read(), iter(self._scan("u:*"))
        while keys := list(islice(found, 5000)):
            by_ledger: dict[bytes, list[bytes]] = {}
            for key in keys:
                by_ledger.setdefault(key.rpartition(b"u:")[0] + b"ledger", []).append(key)
            for ledger, states in by_ledger.items():
                self._client.eval(_WIPE, 1 + len(states), ledger, *states)
        return ledgers

    def open(self, ledgers: Sequence[Ledger], erasures: str, erased: Counter[int]) -> None:
        """Lets tasks write, and notes how much of the erasures topic the shards have taken.

        `erased` counts, by shard, the erasures that were applied since `ledgers` were read.
        """
        for shard, ledger in enumerate(ledgers):
            if origin := ledger.fields.get("origin"):
                epoch, key = int(ledger.fields["epoch"]) + erased[shard], self._keys.ledger(shard)
                self._client.eval(_OPEN, 1, key, origin, epoch, self._layout, erasures)

    def skip_to(self, lane: str, offset: int) -> None:
        self._on_each(_SKIP, offset, APPLIED + lane)

    def note_lanes(self, lanes: Iterable[str]) -> None:
        self._on_each(_SKIP, 0, *(APPLIED + lane for lane in lanes))

    def pass_resent(self, place: str, applied: Mapping[str, int]) -> None:
        """Notes that the marks before a place in `resent` name no line from these offsets on."""
        self._note("resent", place, applied)

    def note_behaviors(self, behaviors: str, applied: Mapping[str, int]) -> None:
        """Notes that no dead line from these offsets on is good with these names of behaviours."""
        self._note("behaviors", behaviors, applied)

    def _note(self, field: str, value: str, applied: Mapping[str, int]) -> None:
        pairs = [(APPLIED + lane, offset) for lane, offset in applied.items()]
        self._on_each(_NOTE, field, value, *(part for pair in pairs for part in pair))

    def rewind_to(self, lane: str, offset: int) -> None:
        self._on_each(_REWIND, offset, APPLIED + lane, ERASED_BEFORE + lane)

    def _on_each(self, script: str, *arguments: str | int) -> None:
        for shard in range(self._keys.shards):
            self._client.eval(script, 1, self._keys.ledger(shard), *arguments)

    def _scan(self, suffix: str) -> Iterable[bytes]:
        for server in primaries(self._client):
            yield from server.scan_iter(self._keys.pattern + suffix, count=10_000)


def totals(ledgers: Iterable[Ledger]) -> Counter[str]:
    """What the stream has counted: events, clicks, dead letters and so on."""
    counts: Counter[str] = Counter()
    for ledger in ledgers:
        counts.update(ledger.numbers(COUNT))
    return counts
