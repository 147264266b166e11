"""Faults of Kafka, two of which lose records for good."""

import re
import time
from contextlib import contextmanager

from kafka import TopicPartition

from freshrank.stores import kafka
from freshrank.stores.ledger import RETIRED, lane_name
from tests.drill.parts import paused
from tests.drill.waiting import require, wait_for


def _leaders(rig):
    [topic] = rig.admin.describe_topics([rig.settings.kafka.topic("events")])
    return [partition["leader_id"] for partition in topic["partitions"]]


def kill_broker(rig, rng):
    leader = rng.choice(wait_for("Kafka", lambda: _leaders(rig)))
    name = rig.stack.layout().of("kafka")[leader - 1].name
    rig.stack.kill(name)
    if rig.cluster:
        wait_for("new leaders", lambda: (now := _leaders(rig)) and leader not in now, 0.3)
    rig.stack.restart(name)
    return f"killed {name}, the leader of a partition of events"


def add_partitions(rig, rng):
    count = rig.load.event_partitions + 1
    rig.admin.create_partitions({rig.settings.kafka.topic("events"): count})
    _await_partitions(rig, count)
    with rig.load.lock:
        rig.load.reconnect()
        rig.load.event_partitions = count
    return f"events now has {count} partitions, and each gets records"


def _await_partitions(rig, count):
    wait_for("the partitions", lambda: len(rig.witness.events_topic().end) == count)


@contextmanager
def _job_behind(rig):
    """Holds the job and the load while every partition has records that the job has not seen."""
    rig.job.listen()
    with paused(rig.job.family()):
        seen = rig.witness.events_topic().end

        def has_more():
            ends = zip(rig.witness.events_topic().end, seen, strict=True)
            return all(now > then + 4 for now, then in ends)

        wait_for("unread records", has_more)
        with rig.load.lock:
            rig.load.flush()
            yield wait_for("Kafka", rig.witness.read_events)


def _follow_advice(rig, losses):
    """`losses` gives, from the ledgers, each lane's deleted offsets and the words for them."""
    require(rig.job.await_exit() == 1, "the job did not stop with an error")
    ledgers, words = wait_for("Redis", rig.audit.ledgers), rig.job.said()
    expected, gone = set(), 0
    for lane, (before, sentence) in losses.items():
        expected.add(sentence.format(min(ledger.applied(lane) for ledger in ledgers)))
        gone += rig.audit.write_off(lane, ledgers, before)
    require(gone, "no unread record was deleted")
    # A supervisor's plain restart must not get past the loss either.
    require(rig.job.start().await_exit() == 1, "a restart passed over the loss")
    for said in (words, rig.job.said()):
        named = set(re.findall(r"^  - (.*)$", said, re.MULTILINE))
        require(named == expected, f"the job said {said!r}, and not {sorted(expected)}")
    rig.job.start(*re.search(r"run `freshrank stream (.*?)`", words)[1].split())
    return f'{gone} unread events went; the job said "{min(expected)}", and its advice was taken'


def expire_records(rig, rng):
    """DeleteRecords moves a partition's first offset as retention does, but at a known moment."""
    with _job_behind(rig) as topic:
        partition = rng.randrange(len(topic.end))
        first = topic.end[partition] - rng.randrange(2)
        rig.admin.delete_records({TopicPartition(topic.name, partition): first})
    sentence = (
        f"{topic.name} partition {partition}: offsets {{}} to {first - 1} were deleted unapplied"
    )
    return _follow_advice(rig, {lane_name(topic.name, topic.id, partition): (first, sentence)})


def recreate_topic(rig, rng):
    with _job_behind(rig) as topic:
        rig.admin.delete_topics([topic.name])

        def recreated():
            kafka.ensure_topics(rig.settings, "events")
            return rig.witness.events_topic().id != topic.id

        wait_for("the new topic", recreated, 0.3)
        time.sleep(rng.random())
        rig.load.reconnect()
        rig.load.event_partitions = rig.settings.kafka.partitions
    sentence = (
        "the topic was recreated; the old one was applied before offset {}, "
        "and any records from there on are gone"
    )
    losses = {
        lane_name(topic.name, topic.id, n): (RETIRED, f"{topic.name} partition {n}: {sentence}")
        for n in range(len(topic.end))
    }
    return _follow_advice(rig, losses)
