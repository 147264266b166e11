"""The kinds of fault, and a seeded order for them.

A fault breaks a part, waits for evidence that it bit, and brings the part back. It returns that
evidence; and, if the part was back earlier than that, when.
"""

from collections.abc import Callable
from typing import NamedTuple

from tests.drill.faults import kafka_faults, processes, redis_faults

_LEAST = 3


class Kind(NamedTuple):
    inject: Callable
    weight: int  # its share of the faults beyond each kind's first three; slow kinds have none
    part: str = "stream"  # whose return is timed: stream, servers, worker or replay
    loses: bool = False


KINDS = {
    "kill-driver": Kind(processes.kill_driver, 0),
    "kill-executor": Kind(processes.kill_executor, 4),
    "kill-worker": Kind(processes.kill_worker, 12, "worker"),
    "kill-broker": Kind(kafka_faults.kill_broker, 1, "servers"),
    "kill-redis": Kind(redis_faults.kill, 6, "servers"),
    "kill-replay": Kind(processes.kill_replay, 16, "replay"),
    "pause-executor": Kind(processes.pause_executor, 0),
    "stall-redis": Kind(redis_faults.stall, 5, "servers"),
    "old-snapshot": Kind(redis_faults.old_snapshot, 4, "servers"),
    "flushall": Kind(redis_faults.flushall, 8, "servers"),
    "flush-scripts": Kind(redis_faults.flush_scripts, 34),
    "maxmemory": Kind(redis_faults.maxmemory, 4, "servers"),
    "delete-checkpoint": Kind(processes.delete_checkpoint, 16),
    "delete-commit": Kind(processes.delete_commit, 33),
    "second-job": Kind(processes.second_job, 0),
    "catch-up": Kind(processes.catch_up, 0, "servers"),
    "add-partitions": Kind(kafka_faults.add_partitions, 0),
    "expire-records": Kind(kafka_faults.expire_records, 0, loses=True),
    "recreate-topic": Kind(kafka_faults.recreate_topic, 0, loses=True),
}
NEEDS_CLUSTER = {"pause-executor"}


def plan(names, count, rng):
    """Each kind up to three times, and the rest by weight, in random order.

    The losses come last: after one, Redis can no longer be rebuilt from Kafka.
    """
    chosen = (rng.sample(names, len(names)) * _LEAST)[:count]
    weights = [KINDS[name].weight for name in names]
    chosen += rng.choices(names, weights if any(weights) else None, k=count - len(chosen))
    rng.shuffle(chosen)
    return sorted(chosen, key=lambda name: KINDS[name].loses)
