"""Races between jobs, and losses in Kafka, taken one step at a time."""

import socket
from collections import Counter
from contextlib import closing

import msgspec
import numpy as np
import pytest
from msgspec.structs import replace

from freshrank.schemas.messages import Resent
from freshrank.stores import kafka
from freshrank.stores.ledger import Ledgers
from freshrank.stores.redis_client import connect
from freshrank.stores.user_states import Change, UserStates
from freshrank.streaming.reconcile import LossError, reconciler
from tests.drill.waiting import wait_for
from tests.streaming.pipeline import send


@pytest.fixture
def redis(settings):
    with closing(connect(settings)) as client:
        yield client


def test_a_job_cannot_open_ledgers_that_a_rebuild_has_yet_to_wipe(settings, redis):
    job, rebuild = Ledgers(redis, settings), Ledgers(redis, settings)
    prepared = job.wipe()
    rebuild.close_all()
    begun = rebuild.wipe()
    job.open(prepared, "mark", Counter())
    assert not any(ledger.is_open for ledger in job.read())
    rebuild.open(begun, "mark", Counter())
    assert all(ledger.is_open for ledger in job.read())


def test_a_shard_that_has_lost_an_erasure_is_not_marked_as_having_it(settings, redis):
    ledgers = Ledgers(redis, settings)
    ledgers.open(ledgers.wipe(), "mark", Counter({3: 1}))
    assert [shard for shard, it in enumerate(ledgers.read()) if not it.is_open] == [3]


def test_a_topic_recreated_before_its_first_record_was_applied_is_named(settings, redis):
    states, name = UserStates(redis, settings), settings.kafka.topic("events")
    with reconciler(settings) as checker, kafka.admin(settings) as admin:
        old = checker.check().positions[0]
        [stale] = states.snapshots({0: np.array([], np.int64)})
        admin.delete_topics([name])

        def recreated():
            kafka.ensure_topics(settings)
            return kafka.topic_info(admin, name).id != old.topic.id

        wait_for("the new topic", recreated)
        with pytest.raises(LossError, match="partition 1: the topic was recreated"):
            checker.check()
        checker.check(accept_loss=True)
        assert states.commit(old.lane(0), [Change(stale, [], b"", [], 5, {})]) == [False]
        assert checker.check().lag == 0


def test_accepting_a_lost_tail_moves_no_shard_forward(settings, redis):
    ledgers, states = Ledgers(redis, settings), UserStates(redis, settings)
    ledgers.skip_to("lane", 3)
    redis.hset(states.keys.ledger(0), "at:lane", 9)
    ledgers.rewind_to("lane", 5)
    assert [ledger.applied("lane") for ledger in ledgers.read()[:2]] == [5, 3]


def test_a_start_reads_only_the_resent_marks_that_may_lie_ahead(settings, redis, monkeypatch):
    send(settings, [b"first", b"second"], partition=0)
    read_range, read = kafka.read_range, []
    monkeypatch.setattr(kafka, "read_range", lambda *it: read.append(it[-2:]) or read_range(*it))
    with reconciler(settings) as checker:

        def start():
            read.clear()
            return checker.resent_ahead(checker.check().positions), read

        events = checker.check().positions[0]
        marks = [Resent(events.topic.id, 0, offset, 1) for offset in (0, 1)]
        send(settings, [b"no mark", *map(msgspec.json.encode, marks)], "resent")
        assert start() == (marks, [(0, 3)])
        checker.ledgers.skip_to(events.lane(0), 1)
        assert start() == (marks[1:], [(1, 3)])
        checker.ledgers.skip_to(events.lane(0), 2)
        assert start() == ([], [(2, 3)])
        assert start() == ([], [])
        redis.delete(UserStates(redis, settings).keys.ledger(5))
        assert start() == (marks, [(0, 3)])


def test_a_shard_that_was_set_back_passes_no_resent_mark(settings, redis):
    ledgers = Ledgers(redis, settings)
    ledgers.skip_to("lane", 9)
    redis.hset(UserStates(redis, settings).keys.ledger(0), "at:lane", 3)
    ledgers.pass_resent("id:4", {"lane": 9})
    assert [ledger.reached("resent", "id") for ledger in ledgers.read()[:2]] == [-1, 4]


def test_a_url_with_several_nodes_outlives_the_first(settings):
    scheme, _, rest = settings.redis.url.partition("://")
    login, at, node = rest.rpartition("@")
    with socket.socket() as dead:
        dead.bind(("127.0.0.1", 0))
        url = f"{scheme}://{login}{at}127.0.0.1:{dead.getsockname()[1]},{node}"
        with closing(connect(replace(settings, redis=replace(settings.redis, url=url)))) as client:
            assert client.ping()
