"""Races between jobs, and losses in Kafka, taken one step at a time."""

import socket
from collections import Counter
from contextlib import closing

import numpy as np
import pytest
from msgspec.structs import replace

from freshrank.stores import kafka
from freshrank.stores.ledger import Ledgers
from freshrank.stores.redis_client import connect
from freshrank.stores.user_states import Change, UserStates
from freshrank.streaming.reconcile import LossError, reconciler
from tests.drill.waiting import wait_for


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


def test_a_url_with_several_nodes_outlives_the_first(settings):
    scheme, _, rest = settings.redis.url.partition("://")
    login, at, node = rest.rpartition("@")
    with socket.socket() as dead:
        dead.bind(("127.0.0.1", 0))
        url = f"{scheme}://{login}{at}127.0.0.1:{dead.getsockname()[1]},{node}"
        with closing(connect(replace(settings, redis=replace(settings.redis, url=url)))) as client:
            assert client.ping()
