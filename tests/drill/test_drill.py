"""A quick drill, and proof that its comparisons can fail."""

import json
import os
import random
import subprocess
import sys
from collections import Counter
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np
import pytest

from freshrank.core import state
from freshrank.schemas.messages import Item, Response
from freshrank.stores import kafka
from freshrank.stores.ledger import Ledgers, lane_name
from freshrank.stores.redis_client import connect
from tests.drill import verdict
from tests.drill.audit import Audit
from tests.drill.faults import KINDS, plan
from tests.drill.load import Asked
from tests.drill.soak import judge
from tests.drill.waiting import Miss
from tests.drill.witness import Answer, Lane, Witness

QUICK = [
    "kill-executor",
    "kill-worker",
    "kill-replay",
    "stall-redis",
    "old-snapshot",
    "flushall",
    "flush-scripts",
    "maxmemory",
    "delete-checkpoint",
    "add-partitions",
    "expire-records",
]


def test_quick_drill_miscounts_nothing():
    command = [sys.executable, "-P", "-m", "tests.drill", "--single", "--json", "--target=inf"]
    command += [f"--faults={len(QUICK)}", "--kinds", *QUICK]
    path = [str(Path(__file__).parents[2]), *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(path)}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    *kinds, totals = map(json.loads, done.stdout.splitlines())
    assert [row["kind"] for row in kinds] == QUICK
    assert totals["misses"] == []
    for name in ("users_same_bytes", "events_deleted_unread", "feedback", "answers_without_redis"):
        assert totals[name] > 0


def test_a_seed_fixes_the_plan_and_every_kind_comes_three_times():
    first, again, other = (plan(list(KINDS), 200, random.Random(seed)) for seed in (1, 1, 2))
    assert first == again != other
    assert len(first) == 200
    assert min(first.count(name) for name in KINDS) >= 3


def lane_of(*users):
    lines = [b'{"user":%d,"time":5,"behavior":"pv","category":1}' % user for user in users]
    return Lane("topic", len(users), lines, range(len(users)), users, bytearray(len(users)))


def stored(events=2, stamp=1, rows=((1, 5, 1, 0.2, 0.2), (2, 5, 1, 0.2, 0.2))):
    header = np.zeros(1, state.HEADER)
    header["events"], header["stamp"], header["sizes"][0, 0] = events, stamp, len(rows)
    return header.tobytes() + np.array(list(rows), state.INTEREST).tobytes()


SWAPPED = stored(rows=((2, 5, 1, 0.2, 0.2), (1, 5, 1, 0.2, 0.2)))
RESCORED = stored(rows=((1, 5, 1, 0.2, 0.21), (2, 5, 1, 0.2, 0.2)))
ORDERED, UNORDERED = [lane_of(7, 7)], [lane_of(7), lane_of(7)]


@pytest.mark.parametrize(
    ("lanes", "found", "outcome"),
    [
        (ORDERED, {7: stored(stamp=2)}, "users_same_bytes"),
        (ORDERED, {7: SWAPPED}, "users_different"),
        (ORDERED, {7: stored(events=3)}, "users_different"),
        (ORDERED, {}, "users_different"),
        (UNORDERED, {7: SWAPPED}, "users_same_interests"),
        (UNORDERED, {7: RESCORED}, "users_different"),
        (UNORDERED, {7: stored(events=1)}, "users_different"),
    ],
)
def test_states_are_told_apart(lanes, found, outcome):
    assert +Counter(verdict.compare_states(lanes, found, {7: stored()})) == {outcome: 1}


def test_two_runs_that_miscount_alike_still_fail():
    doubled = {7: stored(events=4)}
    assert verdict.compare_states(ORDERED, doubled, doubled)["users_different"] == 1


def test_a_replay_that_drops_or_repeats_rows_fails():
    sent = Counter((user, 5, "pv", 1, None) for user in (7, 8, 9))
    tally = verdict.compare_topic([lane_of(7, 8, 8, 8)], sent)
    assert (tally["events_never_in_kafka"], tally["events_twice_in_kafka"]) == (1, 2)


def test_missing_and_wrong_answers_fail_and_repeats_do_not():
    def answer(id_, user):
        return Answer(0, Response(v=1, id=id_, user=user, items=[Item(1, 0.1)]))

    asked = {id_: Asked(7, 0, 0) for id_ in range(3)}
    tally = verdict.compare_answers(asked, {0: [answer(0, 7)] * 2, 1: [answer(1, 8)]})
    assert tally["answers_repeated"] == tally["answers_wrong"] == 1
    assert tally["requests_unanswered"] == 2


def test_the_soak_tells_a_leak_from_warming_up():
    assert judge("driver", [min(100 + 5 * n, 300) for n in range(120)])["flat"]
    assert not judge("driver", [100 + n for n in range(120)])["flat"]
    assert not judge("checkpoint", [0.001 * n for n in range(120)])["flat"]


@pytest.mark.parametrize(("counted", "miss"), [(1, "1 events are lost"), (3, "1 counted twice")])
def test_the_audit_finds_a_miscount_in_redis(settings, counted, miss):
    kafka.ensure_topics(settings, "events")
    with ExitStack() as clients:
        producer = clients.enter_context(closing(kafka.producer(settings)))
        redis = clients.enter_context(closing(connect(settings)))
        admin = clients.enter_context(kafka.admin(settings))
        witness = clients.enter_context(closing(Witness(settings, admin)))
        for line in lane_of(7, 7, 7).lines:
            producer.send(settings.kafka.topic("events"), line, partition=0).get()
        audit, topic = Audit(witness, settings), witness.events_topic()
        Ledgers(redis, settings).skip_to(lane_name(topic.name, topic.id, 0), 2)
        [key] = audit.keys.states(np.array([7]))
        redis.set(key, stored(events=2))
        assert audit.check() == 2
        redis.set(key, stored(events=counted))
        with pytest.raises(Miss, match=miss):
            audit.check()
