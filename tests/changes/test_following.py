"""Changes through real Kafka, as workers, the stream and the commands see them."""

import dataclasses
import gc
import socket
import threading
import time
from contextlib import closing
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from msgspec.structs import replace

from freshrank.core.catalog import are_paused
from freshrank.core.ids import id_key, id_keys
from freshrank.core.lookup import find_all
from freshrank.core.model import given_ids
from freshrank.core.profiles import profile_codes
from freshrank.offline.catalog import labelled_catalog
from freshrank.offline.export import export
from freshrank.schemas.changes import AdChange, ProfileChange
from freshrank.schemas.errors import UserError
from freshrank.schemas.messages import Request
from freshrank.schemas.tables import ADS, PROFILES
from freshrank.serving.recommender import Recommender
from freshrank.stores import erasures, kafka
from freshrank.stores.changes import follower, publish_changes, reporting_bad_changes
from freshrank.stores.changes.parsing import PARSERS, parse_ads
from freshrank.stores.dead_letters import waiting_letters
from freshrank.stores.decoding import decode_events
from freshrank.stores.models import LiveModel, ModelStore
from freshrank.stores.models.tables import live_tables
from freshrank.stores.redis_client import connect
from freshrank.stores.redis_keys import Keys
from freshrank.stores.tables import Dataset
from freshrank.stores.user_states import UserStates
from tests.changes.test_amending import AGE, clicking_shop
from tests.core.shop import NOON, Folder, event


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.fixture
def settings(settings):
    ModelStore(settings).publish(clicking_shop(), settings, "", {})
    return settings


def send(settings, topic, *values):
    with closing(kafka.producer(settings)) as producer:
        for value in values:
            producer.send(settings.kafka.topic(topic), value, key=b"any").get()


def stopped(model, *ads):
    return are_paused(model.catalog, find_all(model.catalog.lookup, id_keys(ads)[0])).tolist()


def test_a_pause_holds_through_a_switch_a_restart_and_in_a_pinned_version(settings):
    live, store = LiveModel(settings), ModelStore(settings)
    worker, first = Recommender(settings, live), live.current()

    def served(by=worker):
        return [item.ad for item in by.answer([Request(1, "nobody", n=50)])[0].items]

    best, next_best, *_ = served()
    publish_changes(settings, [AdChange(best, "paused"), AdChange(next_best, "removed")])
    eventually(lambda: not {best, next_best} & set(served()))
    second = store.publish(clicking_shop(), settings, "", {}).version
    store.promote(second)
    while (model := live.current()).version != second:
        time.sleep(0.001)
    assert stopped(model, best, next_best) == [True, True]
    assert not {best, next_best} & set(served(Recommender(settings)))
    pinned = LiveModel(settings, first.version)
    assert (pinned.current().version, stopped(pinned.current(), best)) == (first.version, [True])
    publish_changes(settings, [AdChange(next_best, "active"), AdChange(1100, "paused")])
    eventually(lambda: next_best in served())
    eventually(lambda: stopped(first, 1100) == stopped(pinned.current(), 1100) == [True])


def test_a_new_ad_is_recommended_and_its_events_get_its_category(settings):
    live = LiveModel(settings)
    worker, toys = Recommender(settings, live), id_key("toys")
    with closing(connect(settings)) as client:
        [key] = Keys(settings).states(np.array([7]))
        client.set(key, Folder(live.current())([event(NOON, category=toys)]), ex=600)
    send(settings, "catalog", b'{"ad":"bear","category":"toys"}\n{"ad":"bear","brand":"acme"}')
    eventually(lambda: stopped(live.current(), "bear") == [False])
    ads = [item.ad for item in worker.answer([Request(1, 7, n=500)])[0].items]
    assert [ad for ad in ads if not isinstance(ad, int)] == ["bear"]
    line = pa.array([b'{"user":7,"behavior":"pv","ad":"bear"}'])
    [action] = decode_events(line, np.array([NOON]), settings, live.current().catalog).actions
    assert (action["category"], action["brand"]) == (toys, id_key("acme"))
    send(settings, "catalog", b'{"ad":"bear","status":"paused"}')
    eventually(lambda: stopped(live.current(), "bear") == [True])


def test_forgetting_drops_a_profile_and_tables_hold_the_rest(settings, monkeypatch):
    monkeypatch.setattr(follower, "_SUMMARY_LINES", 1)
    ads = [AdChange(3, bid=0.5), AdChange("bear", title="Bear"), AdChange("typo", "paused")]
    people = [ProfileChange(user, {"age_level": "teen"}) for user in ("ann", "bob", 1)]
    publish_changes(settings, [*ads, *people])
    live, users = LiveModel(settings), id_keys(["ann", "bob", 1])[0]
    assert profile_codes(live.current().profiles, users)[:, AGE].all()
    with closing(connect(settings)) as client:
        erasures.forget(settings, UserStates(client, settings), [id_key("ann"), 1])
    eventually(lambda: not profile_codes(live.current().profiles, users)[[0, 2]].any())
    [summary] = (settings.home_path / "changes").glob("*.profiles.parquet")
    assert pq.read_table(summary)["user_text"].to_pylist() == [None, "bob", None]

    tables = live_tables(settings)
    assert (tables["ads"].schema, tables["profiles"].schema) == (ADS, PROFILES)
    rows = tables["ads"].to_pylist()
    assert (len(rows), rows[3]["bid"], rows[3]["price"], rows[3]["brand"]) == (1201, 0.5, 3.5, 3)
    assert (rows[-1]["ad_text"], rows[-1]["title"]) == ("bear", "Bear")
    kept = tables["profiles"].to_pydict()
    assert (kept["user"], kept["age_level"]) == ([2, id_key("bob")], ["4", "teen"])


def test_a_forgotten_user_stays_a_stranger_whatever_becomes_of_the_topic(settings, cli):
    def profiled():
        codes = profile_codes(LiveModel(settings).current().profiles, id_keys([1, 2, "ann"])[0])
        return codes.any(axis=1).tolist()

    name = settings.kafka.topic("profiles")
    assert "no deployment" in cli("user", "forget", 1, check=False).stderr
    publish_changes(settings, [ProfileChange("ann", {"age_level": "teen"})])
    assert profiled() == [True, True, True]
    gc.collect()
    eventually(lambda: name not in [it.name for it in threading.enumerate()])
    [summary] = (settings.home_path / "changes").glob("*.profiles.parquet")
    cli("user", "forget", 1, "ann")
    assert not {"ann", "teen"} & {
        it for row in pq.read_table(summary).to_pylist() for it in row.values()
    }
    assert profiled() == [False, True, False]

    with kafka.admin(settings) as admin:
        admin.delete_topics([name])
        eventually(lambda: name not in admin.list_topics())
    publish_changes(settings, [ProfileChange("ann", {"age_level": "adult"})])
    assert profiled() == [False, True, True]
    assert 1 not in live_tables(settings)["profiles"]["user"].to_pylist()
    [answer] = Recommender(settings).answer([Request(0, 1)])
    assert answer.fallback == "unknown-user"


def test_an_id_in_text_leaves_the_integers_integers_through_retraining(settings):
    def ids(labels):
        return set(given_ids(labels, np.arange(len(labels))))

    names, store = {"category": {}, "brand": {}}, ModelStore(settings)
    archive = Dataset(None, None, None, None, "", False, names, typed_ids=True)
    ads, brands = set(range(1200)), {None, *range(50)}
    for ad, brand in [("sku:88", "acme"), (-5, 77)]:
        publish_changes(settings, [AdChange(ad, category=1, brand=brand)])
        ads, brands, live = ads | {ad}, brands | {brand}, LiveModel(settings).current()
        catalog, *labels = labelled_catalog(archive, live_tables(settings)["ads"], None)
        model = dataclasses.replace(
            live, catalog=catalog, ad_labels=labels[0], axis_labels=labels[1]
        )
        for each in (live, model):
            assert (ids(each.ad_labels), ids(each.axis_labels[1])) == (ads, brands)
        store.promote(store.publish(model, settings, "", {}).version)


def test_a_start_reads_only_what_its_summary_lacks(settings, monkeypatch):
    monkeypatch.setattr(follower, "_SUMMARY_LINES", 2)
    publish_changes(settings, [AdChange(1, "paused"), AdChange(2, "paused")])
    LiveModel(settings).current()
    gc.collect()
    publish_changes(settings, [AdChange(2, "active")])
    read = []
    monkeypatch.setitem(PARSERS, "catalog", lambda it: read.extend(it) or parse_ads(it))
    assert (stopped(LiveModel(settings).current(), 1, 2), len(read)) == ([True, False], 1)
    [summary] = (settings.home_path / "changes").glob("*.catalog.parquet")
    summary.write_bytes(summary.read_bytes()[:-9])
    assert (stopped(LiveModel(settings).current(), 1, 2), len(read)) == ([True, False], 3)
    prefix = settings.kafka.topic_prefix
    eventually(lambda: not any(it.name.startswith(prefix) for it in threading.enumerate()))


def test_bad_lines_are_skipped_and_become_dead_letters_once(settings):
    lives = [LiveModel(settings) for _ in range(2)]
    models = [live.current() for live in lives]
    kafka.ensure_topics(settings)
    send(settings, "catalog", None, b'{"ad":1,"price":"free"}\n{"ad":1,"status":"paused"}')
    send(settings, "profiles", b"nonsense")
    eventually(lambda: all(stopped(model, 1) == [True] for model in models))
    for _ in range(2):
        with reporting_bad_changes(settings):
            pass
    with kafka.admin(settings) as admin:
        assert sum(kafka.topic_info(admin, settings.kafka.topic("dead-letters")).end) == 3
    letters = {(it.topic.split(".")[-1], it.offset, it.value) for it in waiting_letters(settings)}
    assert letters == {
        ("catalog", 0, b""),
        ("catalog", 1, b'{"ad":1,"price":"free"}'),
        ("profiles", 0, b"nonsense"),
    }


def test_nothing_is_sent_if_one_change_is_bad(settings):
    with pytest.raises(UserError, match="price"):
        publish_changes(settings, [AdChange(1, "paused"), AdChange(2, price=-1)])
    assert stopped(LiveModel(settings).current(), 1) == [False]


def test_an_export_without_kafka_is_refused_once_there_are_changes(settings):
    publish_changes(settings, [AdChange(1, "paused")])
    LiveModel(settings).current()
    without = replace(settings, kafka=replace(settings.kafka, bootstrap=""))
    with pytest.raises(UserError, match="paused ads"):
        export(None, "redis", 10, without)


def test_a_recreated_topic_is_read_anew(settings):
    publish_changes(settings, [AdChange(1, "paused")])
    publish_changes(settings, [AdChange(2, "paused")])
    live = LiveModel(settings)
    assert stopped(live.current(), 1, 3) == [True, False]
    with kafka.admin(settings) as admin:
        admin.delete_topics([settings.kafka.topic("catalog")])
        eventually(lambda: settings.kafka.topic("catalog") not in admin.list_topics())
    publish_changes(settings, [AdChange(3, "paused")])
    eventually(lambda: stopped(live.current(), 1, 3) == [False, True])


def test_no_model_shows_unless_the_changes_can_be_read_in_order(settings, monkeypatch):
    with kafka.admin(settings) as admin:
        admin.create_topics({settings.kafka.topic("catalog"): {"num_partitions": 2}})
        admin.wait_for_topics([settings.kafka.topic("catalog")])
    with pytest.raises(UserError, match="2 partitions"):
        LiveModel(settings).current()
    monkeypatch.setattr(kafka, "admin", partial(kafka.admin, seconds=0.3))
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        away = replace(settings.kafka, bootstrap=f"127.0.0.1:{unanswered.getsockname()[1]}")
        with pytest.raises(kafka.KafkaUnavailableError):
            LiveModel(replace(settings, kafka=away)).current()


def test_the_commands(settings, cli, tmp_path):
    kafka.ensure_topics(settings, "events")
    (tmp_path / "feed.csv").write_text("SKU;Title;Bid\n4;Four;0,25\nbear;Bear;\n")
    assert cli.json("catalog", "load", "feed.csv") == [{"sent": 2, "rejected": 0}]
    [bear] = cli.json("catalog", "set", "bear", "--category", "toys", "--clear", "title")
    assert (bear["origin"], bear["category"], bear["title"]) == ("added", "toys", None)
    four, typo = cli.json("catalog", "pause", 4, "typo")
    assert (four["status"], four["bid"], four["price"], four["brand"]) == ("paused", 0.25, 4.5, 4)
    assert (typo["status"], typo["origin"]) == ("paused", "unknown")
    assert "age_level" in cli("profiles", "set", 9, "age=3", check=False).stderr
    (tmp_path / "people.csv").write_text("user,age\n9,3\n1,\n")
    cli("profiles", "load", "people.csv")
    people = live_tables(settings)["profiles"].to_pydict()
    assert (people["user"], people["age_level"]) == ([1, 2, 9], [None, "4", "3"])
    assert people["occupation"] == ["1", None, None]
