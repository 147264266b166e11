"""Forgetting users, in a way that a rebuild repeats.

An erasure names the offsets before which a user's records no longer count. It is kept for good on
a topic of its own, and mirrored in Redis where the stream's tasks can look it up.
"""

from collections.abc import Iterable

import msgspec
import numpy as np
from kafka.errors import KafkaError

from freshrank.core.arrays import Longs
from freshrank.schemas.messages import Erasure
from freshrank.schemas.settings import Settings
from freshrank.stores import kafka
from freshrank.stores.ledger import ERASED_BEFORE, lane_name
from freshrank.stores.user_states import UserStates

# KEYS: ledger, erased, state, exported list. ARGV: user, offsets, then field and offset pairs.
# A new epoch voids what running tasks have read, so that they look for erasures again.
# Repeating an erasure, or applying one after a later one, leaves the user's newer events alone.
_ERASE = """#!lua flags=allow-oom
if redis.call('HEXISTS', KEYS[1], 'epoch') == 1 then redis.call('HINCRBY', KEYS[1], 'epoch', 1) end
for i = 3, #ARGV, 2 do
  if tonumber(redis.call('HGET', KEYS[1], ARGV[i]) or 0) < tonumber(ARGV[i + 1]) then
    redis.call('HSET', KEYS[1], ARGV[i], ARGV[i + 1])
  end
end
local known = redis.call('HGET', KEYS[2], ARGV[1])
if known then
  local old, later = cjson.decode(known), false
  for lane, offset in pairs(cjson.decode(ARGV[2])) do
    if offset > (old[lane] or 0) then later = true end
  end
  if not later then return 0 end
end
redis.call('DEL', KEYS[3], KEYS[4])
return redis.call('HSET', KEYS[2], ARGV[1], ARGV[2])
"""


def forget(settings: Settings, states: UserStates, users: Iterable[int]) -> None:
    """Erases all that these users have done so far."""
    try:
        erasures = _publish(settings, users)
    except KafkaError as error:
        raise kafka.KafkaUnavailableError(
            f"Kafka may not have taken every erasure ({error}). Forget the users again."
        ) from error
    for erasure in erasures:
        apply_erasure(states, erasure)


def _publish(settings: Settings, users: Iterable[int]) -> list[Erasure]:
    with kafka.admin(settings) as admin:
        kafka.create_missing(admin, settings)
        # What an open transaction has sent so far is erased too.
        topics = kafka.our_topics(admin, settings, *kafka.STREAMED, "profiles", committed=False)
    before = {
        lane_name(topic.name, topic.id, partition): end
        for topic in topics
        for partition, end in enumerate(topic.end)
    }
    erasures = [Erasure(user_key=user, before=before) for user in users]
    with kafka.sending(settings) as producer:
        # The copy on the profiles topic puts the erasure in order among the changes there.
        # It goes first, or the archive could take the profile back in after erasing it.
        for topic in map(settings.kafka.topic, ("profiles", "erasures")):
            sent = [producer.send(topic, msgspec.json.encode(it), partition=0) for it in erasures]
            for future in sent:
                future.get()
    return erasures


def apply_erasure(states: UserStates, erasure: Erasure) -> None:
    user, keys = erasure.user_key, states.keys
    shard, [state] = keys.shard_of(user), keys.states(np.array([user], np.int64))
    states.client.eval(
        _ERASE,
        4,
        *(keys.ledger(shard), keys.erased(shard), state, keys.top(user)),
        *(user, msgspec.json.encode(erasure.before)),
        *(part for lane, end in erasure.before.items() for part in (ERASED_BEFORE + lane, end)),
    )


def erased_before(states: UserStates, shard: int, users: Longs, lane: str) -> Longs:
    """For each of a shard's users, the offset from which their records in a lane count."""
    found = states.client.hmget(states.keys.erased(shard), users.tolist())
    return np.array([msgspec.json.decode(it).get(lane, 0) if it else 0 for it in found], np.int64)
