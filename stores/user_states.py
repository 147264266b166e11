"""Reading users' states, and writing them together with their shard's ledger."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import msgspec
import numpy as np

from freshrank.core.arrays import DAY, Longs
from freshrank.core.state import STAMP_BYTES
from freshrank.schemas.messages import Id
from freshrank.schemas.settings import Settings
from freshrank.stores.ledger import APPLIED, COUNT, Ledger
from freshrank.stores.redis_client import Client, get_many
from freshrank.stores.redis_keys import Keys

# Sent whole each time, so that a flushed script cache does not matter. The first line makes Redis
# refuse the script up front when memory is full, rather than half way.
# KEYS: the ledger, then the users. ARGV: see `commit`.
_COMMIT = f"""#!lua
local ledger = redis.call('HMGET', KEYS[1], 'layout', 'epoch', ARGV[1])
if not ledger[1] or ledger[2] ~= ARGV[2] or (ledger[3] or '0') ~= ARGV[3] then return 0 end
local stamps, none = ARGV[6], string.rep('\\0', 8)
for i = 2, #KEYS do
  local stamp = redis.call('GETRANGE', KEYS[i], {STAMP_BYTES.start}, {STAMP_BYTES.stop - 1})
  if (stamp == '' and none or stamp) ~= stamps:sub(8 * i - 15, 8 * i - 8) then return 0 end
end
for i = 2, #KEYS do redis.call('SET', KEYS[i], ARGV[5 + i], 'EX', ARGV[5]) end
for i = #KEYS + 6, #ARGV, 2 do redis.call('HINCRBY', KEYS[1], ARGV[i], ARGV[i + 1]) end
redis.call('HSET', KEYS[1], ARGV[1], ARGV[4])
return 1
"""
_SAVE_NAMES = """#!lua
for i = 1, #KEYS do redis.call('SET', KEYS[i], ARGV[i + 1], 'EX', ARGV[1]) end
"""
_NAMES_PER_SCRIPT = 5000
_NAME_GRACE_SECONDS = 600  # names are written before the states that refer to them


@dataclass(frozen=True)
class Snapshot:
    """Some users of one shard, as they were read."""

    shard: int
    ledger: Ledger
    keys: list[bytes]
    values: list[bytes | None]


@dataclass(frozen=True)
class Change:
    """New values for some of a snapshot's users, and the offset that they reach."""

    snapshot: Snapshot
    keys: list[bytes]
    stamps: bytes  # of the values that they replace
    values: list[bytes]
    offset: int
    counts: Mapping[str, int]


class UserStates:
    def __init__(self, client: Client, settings: Settings) -> None:
        self.client, self.keys = client, Keys(settings)
        self._expiry = max(1, round(settings.stream.idle_days * DAY))

    def fetch(self, users: Longs) -> list[bytes | None]:
        return get_many(self.client, self.keys.states(users))

    def snapshots(self, users: Mapping[int, Longs]) -> list[Snapshot]:
        """Reads the given users of each shard, in one round trip."""
        everyone = iter(self.keys.states(np.concatenate(list(users.values()))))
        keys = {shard: [next(everyone) for _ in range(len(own))] for shard, own in users.items()}
        pipeline = self.client.pipeline(transaction=False)
        for shard, own in keys.items():
            pipeline.hgetall(self.keys.ledger(shard))
            if own:
                pipeline.execute_command("MGET", *own)
        replies = iter(pipeline.execute())
        return [
            Snapshot(shard, Ledger.parse(next(replies)), own, next(replies) if own else [])
            for shard, own in keys.items()
        ]

    def commit(self, lane: str, changes: Sequence[Change]) -> list[bool]:
        """Applies each change whole, or not at all if anything that it was based on has moved."""
        pipeline = self.client.pipeline(transaction=False)
        for change in changes:
            ledger = change.snapshot.ledger
            pipeline.execute_command(
                "EVAL",
                _COMMIT,
                1 + len(change.keys),
                self.keys.ledger(change.snapshot.shard),
                *change.keys,
                APPLIED + lane,
                ledger.fields["epoch"],
                ledger.applied(lane),
                change.offset,
                self._expiry,
                change.stamps,
                *change.values,
                *(part for name, n in change.counts.items() if n for part in (COUNT + name, n)),
            )
        return [bool(reply) for reply in pipeline.execute()]

    def save_names(self, names: Mapping[int, Id]) -> None:
        """Keeps the ids of categories and brands that cannot be told from their keys.

        Each expires once no event has named it for as long as an idle user is kept.
        """
        keys, ids = self.keys.names(names), list(map(msgspec.json.encode, names.values()))
        for start in range(0, len(keys), _NAMES_PER_SCRIPT):
            some = slice(start, start + _NAMES_PER_SCRIPT)
            expiry = self._expiry + _NAME_GRACE_SECONDS
            self.client.eval(_SAVE_NAMES, len(keys[some]), *keys[some], expiry, *ids[some])

    def names(self, keys: Sequence[int]) -> dict[int, Id]:
        found = zip(keys, get_many(self.client, self.keys.names(keys)), strict=True)
        return {key: msgspec.json.decode(id_) for key, id_ in found if id_}
