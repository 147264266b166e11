"""`doctor` and `status`, on real servers that are set up badly or are down."""

import dataclasses
import socket
import sys
from contextlib import closing

import pytest
from msgspec.structs import replace

from freshrank.cli.stack import local_stack, with_services
from freshrank.core.reranking import Reranker
from freshrank.deploy.doctor import examine
from freshrank.deploy.doctor.brokers import check_kafka
from freshrank.deploy.doctor.state import check_redis
from freshrank.schemas.settings import Settings
from freshrank.stores import dead_letters, kafka
from freshrank.stores.health import HealthProbe
from freshrank.stores.redis_client import connect
from freshrank.stores.redis_keys import Keys
from tests.core.shop import shop
from tests.streaming.pipeline import changed, eventually, publish, send
from tests.streaming.records import line
from tests.streaming.test_dead_letters import bury


def faults(findings):
    found = [it for it in findings if it.status != "ok"]
    assert all(it.cure for it in found)
    return sorted((it.check, it.status) for it in found)


@pytest.fixture
def own_redis(settings):
    """Settings with a Redis that a test may spoil."""
    local_stack(settings).up(["redis"])
    return with_services(changed(settings, "redis", url=""))


def test_with_nothing_running_each_cure_is_given(bare_cli):
    done = bare_cli("doctor", check=False)
    assert done.returncode == 1
    assert done.stdout.count("Run `freshrank up`") == 2
    assert "Run `freshrank train DIR`" in done.stdout


def test_topics_that_would_lose_records_are_named(settings):
    topic = settings.kafka.topic
    spoilt = {
        topic("events"): {"configs": {"retention.ms": "86400000", "retention.bytes": "1000000"}},
        topic("feedback"): {"configs": {"cleanup.policy": "compact"}},
        topic("erasures"): {"num_partitions": 2, "configs": {"retention.ms": "9000000000"}},
    }
    with kafka.admin(settings) as admin:
        admin.create_topics(spoilt)
        admin.wait_for_topics(list(spoilt))
    findings = list(check_kafka(settings))
    assert faults(findings) == [
        *[("retention", "fail")] * 3,
        ("retention", "warn"),
        ("topics", "fail"),
        ("topics", "warn"),
    ]
    cure = f"--topic {topic('events')} --add-config retention.ms={35 * 86_400_000}"
    assert any(it.cure.endswith(cure) for it in findings)


def test_a_redis_that_would_lose_users_is_named(own_redis):
    assert not faults(check_redis(own_redis))
    with closing(connect(own_redis)) as client:
        client.setrange("ballast", 20_000_000, "x")
        tight = int(client.info("memory")["used_memory"] * 1.1)
        client.config_set("maxmemory", tight, "maxmemory-policy", "volatile-lru", "save", "")
    expected = [("eviction", "fail"), ("memory", "warn"), ("persistence", "warn")]
    assert faults(check_redis(own_redis)) == expected


def test_a_model_that_does_not_fit_and_idle_parts_are_named(settings, cli):
    publish(settings, shop())
    kafka.ensure_topics(settings)
    other = changed(settings, "interest", fast_half_life_hours=1.0)
    assert {("model", "fail"), ("stream", "warn"), ("workers", "warn")} <= set(
        faults(examine(other))
    )
    assert cli("doctor", "--strict", check=False).returncode == 1


def test_dead_letters_are_a_warning_until_they_are_resent(settings):
    def statuses():
        return [it.status for it in examine(settings) if it.check == "dead-letters"]

    assert statuses() == []
    with kafka.admin(settings) as admin:
        assert settings.kafka.topic("dead-letters") not in admin.list_topics()
    bury(settings, [line(behavior="wish")])
    with closing(connect(settings)) as client:
        client.hset(Keys(settings).ledger(0), "count:dead_letters", 1)  # as the stream does
    assert statuses() == ["warn"]
    dead_letters.resend(settings)
    eventually(lambda: statuses() == ["ok"])


def test_a_model_that_this_install_could_not_serve_is_named(tmp_path, monkeypatch):
    settings = Settings(home=str(tmp_path))
    publish(settings, dataclasses.replace(shop(), reranker=Reranker("dcn", "network", {}, b"x")))
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert ("model", "warn") in faults(examine(settings))


def test_the_probe_tells_what_it_can_during_an_outage_and_recovers(own_redis):
    send(own_redis, [b"1", b"2", b"3"])
    with closing(HealthProbe(own_redis)) as probe:
        assert probe.read().lag == 3
        local_stack(own_redis).kill("redis")
        during = probe.read()
        assert (during.lag, during.workers, list(during.problems)) == (None, 0, ["redis"])
        local_stack(own_redis).restart("redis")
        after = probe.read()
        assert (after.lag, after.streaming, after.problems) == (3, False, {})


def test_status_shows_the_rest_while_kafka_hangs(settings, cli):
    version = publish(settings, shop())
    with socket.create_server(("127.0.0.1", 0)) as mute:
        address = f"127.0.0.1:{mute.getsockname()[1]}"
        cli.settings = replace(settings, kafka=replace(settings.kafka, bootstrap=address))
        [status] = cli.json("status")
    assert (status["kafka"], status["model"], status["events"]) == (address, version, 0)
    assert (status["lag"], list(status["problems"])) == (None, ["kafka"])
