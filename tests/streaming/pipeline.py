"""Runs the pipeline's parts in this process, on the real servers."""

import time
from contextlib import closing

from msgspec.structs import replace

from freshrank.core.ids import id_keys
from freshrank.serving.users import view_users
from freshrank.stores import kafka
from freshrank.stores.models import ModelStore
from freshrank.stores.redis_client import connect
from freshrank.stores.user_states import UserStates
from freshrank.streaming.job import stream


def publish(settings, model):
    """Makes a model live, and gives its version."""
    store = ModelStore(settings)
    version = store.publish(model, settings, "data", {}).version
    store.promote(version)
    return version


def changed(settings, table, **values):
    return replace(settings, **{table: replace(getattr(settings, table), **values)})


def send(settings, values, topic="events", **how):
    """Gives each record's partition and offset."""
    kafka.ensure_topics(settings)
    with closing(kafka.producer(settings)) as producer:
        # A record needs a key or a value.
        how = {"key": b"key"} | how
        sent = [producer.send(settings.kafka.topic(topic), value, **how) for value in values]
        return [(it.get().partition, it.get().offset) for it in sent]


def read(settings, topic):
    """Every record that a topic has now."""
    name = settings.kafka.topic(topic)
    with kafka.admin(settings) as admin:
        ends = kafka.topic_info(admin, name).end
    with closing(kafka.consumer(settings, fetch_max_wait_ms=10)) as reader:
        return [
            it for n, end in enumerate(ends) for it in kafka.read_range(reader, name, n, 0, end)
        ]


def catch_up(settings, **how):
    """Gives what the stream has counted. Needs the `spark` fixture."""
    deadline = time.monotonic() + 240
    standing = stream(
        settings,
        lambda standing: None,
        until_caught_up=True,
        stopping=lambda: time.monotonic() > deadline,
        **how,
    )
    assert time.monotonic() < deadline
    return standing.counts


def stored(settings, *users):
    with closing(connect(settings)) as client:
        return UserStates(client, settings).fetch(id_keys(users)[0])


def views(settings, *users):
    store = ModelStore(settings)
    with closing(connect(settings)) as client:
        states = UserStates(client, settings)
        return list(view_users(users, states, store.load(store.live_version()), settings))


def eventually(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)
