"""Workers, the learner and its checkpoints, through real Kafka."""

import dataclasses
import json
import subprocess
import sys
import threading
import time
from pathlib import Path

import msgspec
import numpy as np
import pytest
from kafka import TopicPartition
from scipy.special import expit

from freshrank.core.descent import row_logits
from freshrank.core.linear import weight_indices
from freshrank.schemas.messages import Request
from freshrank.serving.recommender import Recommender
from freshrank.stores import kafka
from freshrank.stores.erasures import forget
from freshrank.stores.learnt import OnlineModel, read_arms, read_status
from freshrank.stores.learnt.checkpoints import Checkpoints
from freshrank.stores.models import LiveModel, ModelStore
from freshrank.stores.redis_client import connect
from freshrank.stores.served import ServedLog
from freshrank.stores.served import log as served_log
from freshrank.stores.served.records import decode, encode
from freshrank.stores.user_states import UserStates
from freshrank.streaming.learner import learning, run
from tests.core.shop import shop
from tests.learning.traffic import answers, clicking_shop, rank, report, reports
from tests.streaming.pipeline import changed, eventually, publish, read, send

ALONE = """import sys, msgspec
from freshrank.schemas.settings import Settings
from freshrank.streaming.learner import run
run(msgspec.json.decode(sys.argv[1], type=Settings))"""


def quick(settings):
    small = {"held_items": 10_000, "held_impressions": 10_000, "publish_seconds": 0.1}
    return changed(settings, "learn", **small)


def live(settings, model=None):
    return ModelStore(settings).load(publish(settings, model or clicking_shop()))


def tell(settings, lines):
    send(settings, [b"\n".join(lines)], "feedback")


def serve(settings, model, users, arm=""):
    served = answers(model, np.asarray(users), arm)
    send(settings, encode(served), "served")
    return served


def catch_up(settings):
    run(settings, until_caught_up=True)
    return read_status(settings)


def reaches(settings, examples, clicks):
    eventually(
        lambda: (it := read_status(settings)) and (it.examples, it.clicks) == (examples, clicks)
    )


def test_a_click_changes_what_workers_answer(settings, cli):
    cli.settings = settings = quick(settings)
    model, base = live(settings), LiveModel(settings)
    online = OnlineModel(settings, base)
    counting = OnlineModel(changed(settings, "learn", serve=False), base)
    with ServedLog(settings, arm="x/a") as log, learning(settings):
        worker = Recommender(settings, online, on_served=log)
        [before], _ = worker.answer([Request("r", 7)]), worker.answer([Request(2, 8, n=3)])
        ad, sent = before.items[0].ad, {"request": "r", "user": 7, "ad": before.items[0].ad}
        tell(settings, [json.dumps(sent | {"kind": it}).encode() for it in ("impression", "click")])
        reaches(settings, 1, 1)
        late = OnlineModel(settings, base)
        for each in (online, counting, late):
            eventually(lambda it=each: it.current().catalog.details["clicked"][ad] == 2)
    assert np.array_equal(counting.current().linear.weights, model.linear.weights)
    assert base.current().catalog.details["clicked"][ad] == 1
    weights = online.current().linear.weights
    assert (weights >= model.linear.weights).all()
    assert (weights > model.linear.weights).sum() > 30
    for each in (late, OnlineModel(settings, base)):  # the last has only the checkpoint
        assert np.array_equal(each.current().linear.weights, weights)
    for now in (online.current(), counting.current()):
        _, ranked = rank(now, [7, 8], 50)
        sums = row_logits(now.linear.weights, weight_indices(now.linear, ranked.fields))
        assert ranked.scores == pytest.approx(expit(sums), rel=1e-4)
    assert read_arms(settings)["x/a"].sum(axis=0).tolist() == [2, 1, 1]
    [shown] = cli.json("learning")
    assert (shown["serving"], shown["running"], shown["examples"]) == ("online", False, 1)
    assert shown["joins"]["served_items"] == 13


def test_after_kill_9_nothing_is_learnt_twice_or_skipped(new_settings):
    def story(disturbed):
        settings = changed(quick(new_settings()), "learn", rate=0.1)
        model = live(settings)
        old = serve(settings, model, range(100), "x/a")
        shown, clicks = reports(old, "impression"), reports(old, "click", every=10)
        tell(settings, shown[:200])
        if disturbed:
            catch_up(settings)  # the only checkpoint that the killed learner leaves
            text = msgspec.json.encode(settings).decode()
            child = subprocess.Popen([sys.executable, "-P", "-c", ALONE, text])
            try:
                tell(settings, clicks[:10])
                reaches(settings, 200, 10)
            finally:
                child.kill()
                child.wait()
            assert Checkpoints(settings).read().knowledge.joins.get("clicks", 0) == 0
        restarted = time.time()
        with learning(settings):
            if not disturbed:
                reaches(settings, 200, 0)
                tell(settings, clicks[:10])
            eventually(lambda: read_status(settings).updated > restarted)
            reaches(settings, 200, 10)
            tell(settings, shown + clicks)
            reaches(settings, 400, 40)
        return Checkpoints(settings).read()

    calm, killed = story(False), story(True)
    assert (killed.whole.changes, killed.whole.ads) == (calm.whole.changes, calm.whole.ads)
    for name in ("squares", "joins", "arms"):
        assert getattr(killed.knowledge, name) == getattr(calm.knowledge, name)
    assert calm.knowledge.joins["repeated_feedback"] == 210


def test_a_backlog_larger_than_the_table_joins_in_full(settings, monkeypatch):
    monkeypatch.setitem(sys.modules[run.__module__].READER, "max_poll_records", 2)
    settings = quick(settings)
    model, topic = live(settings), settings.kafka.topic
    kafka.ensure_topics(settings)
    producer = kafka.producer(settings)
    for start in range(0, 8000, 200):
        served = answers(model, np.arange(start, start + 200))
        lines = b"\n".join(reports(served, "impression", every=4))
        for name, value in (("served", next(encode(served))), ("feedback", lines)):
            producer.send(topic(name), value, partition=0).get()
            time.sleep(0.002)
    producer.close()
    assert catch_up(settings).examples == 8000
    assert max(Checkpoints(settings).read().rebuild_from.values()) == 0
    tell(settings, reports(served, "click", every=4))
    assert catch_up(settings).clicks == 200


def test_a_second_learner_takes_over_and_the_first_returns_after_it(settings, caplog):
    caplog.set_level("INFO", "freshrank")
    settings = quick(settings)
    model, files, stop = live(settings), Checkpoints(settings), threading.Event()
    served, online = serve(settings, model, range(50)), OnlineModel(settings, LiveModel(settings))
    second = threading.Thread(target=run, args=(settings, stop.is_set))
    with learning(settings):
        tell(settings, reports(served, "impression"))
        reaches(settings, 200, 0)
        first_run = files.latest_run()
        second.start()
        try:
            eventually(lambda: files.latest_run() > first_run)
            tell(settings, reports(served, "click", every=10))
            eventually(lambda: "stands by" in caplog.text)
            reaches(settings, 200, 20)
        finally:
            stop.set()
            second.join()
        tell(settings, reports(served, "click", every=5))
        reaches(settings, 200, 40)
        added = lambda: online.current().catalog.details[["shown", "clicked"]].tolist()  # noqa: E731
        eventually(lambda: np.sum(added(), axis=0).tolist() == [12_000 + 200, 1200 + 40])


def test_a_new_version_and_a_rollback_reach_the_workers(settings):
    settings = quick(settings)
    first, base = live(settings), LiveModel(settings)
    online = OnlineModel(settings, base)
    with learning(settings):
        tell(settings, reports(serve(settings, first, [1]), "impression"))
        reaches(settings, 4, 0)
        second = live(settings, clicking_shop(seed=1))
        eventually(lambda: read_status(settings).version == second.version)
        for model, user in ((first, 2), (second, 3)):
            tell(settings, reports(serve(settings, model, [user]), "impression")[:3])
        reaches(settings, 3, 0)
        assert read_status(settings).joins["other_version_impressions"] == 3
        moved = lambda: np.abs(online.current().linear.weights - second.linear.weights).max()  # noqa: E731
        eventually(lambda: 0 < moved() < 0.02)
    ModelStore(settings).roll_back()
    status = catch_up(settings)
    assert (status.version, status.examples) == (first.version, 0)
    eventually(lambda: np.array_equal(online.current().linear.weights, first.linear.weights))


def test_bad_records_and_erased_users_do_not_count(settings):
    settings = quick(settings)
    served = serve(settings, live(settings, shop()), [1, 2], "x/a")
    send(settings, [b"junk", None], "served")
    tell(settings, [b"{", *reports(served, "impression")])
    forget(settings, UserStates(connect(settings), settings), [1])
    tell(settings, [*reports(served, "click"), report(1, 999, "impression")])
    status = catch_up(settings)
    assert (status.examples, status.clicks, status.serving) == (4, 4, "interest")
    expected = {"erased_feedback": 4, "bad_served_records": 2, "impressions": 5}
    assert expected.items() <= status.joins.items()
    assert read_arms(settings)["x/a"].sum(axis=0).tolist() == [1, 4, 4]
    assert len(read(settings, "dead-letters")) == 2
    assert not OnlineModel(settings, LiveModel(settings)).current().predicts_clicks


def test_lost_records_recreated_topics_and_a_damaged_checkpoint_are_said(settings, caplog):
    settings = changed(quick(settings), "kafka", partitions=1)
    live(settings)
    names = [settings.kafka.topic(name) for name in ("feedback", "learnt")]
    online = OnlineModel(settings, LiveModel(settings))
    tell(settings, [report(1, 1, "impression")])
    catch_up(settings)
    for ad in (2, 3):
        tell(settings, [report(1, ad, "impression")])
    with kafka.admin(settings) as admin:
        admin.delete_records({TopicPartition(names[0], 0): 2})
        with learning(settings):
            eventually(lambda: read_status(settings).ads == 2)
            assert read_status(settings).joins["lost_records"] == 1
            admin.delete_topics(names)
            eventually(lambda: "was recreated. Keeping" in caplog.text)
            tell(settings, [report(1, 4, "impression")])
            shown = lambda: online.current().catalog.details["shown"][1:5].tolist()  # noqa: E731
            eventually(lambda: shown() == [11, 10, 11, 11])
    [file] = Path(settings.models_uri).glob("learning-*/*.checkpoint")
    file.write_bytes(file.read_bytes()[:-1])
    assert catch_up(settings).ads == 1
    assert "deleted 1 unlearnt" in caplog.text
    assert "checksum is wrong" in caplog.text


def test_answers_do_not_wait_for_a_topic_that_cannot_be_made(settings, caplog):
    live(settings)
    refused = changed(settings, "kafka", replication=99)
    with ServedLog(refused) as log:
        worker = Recommender(settings, on_served=log)
        eventually(lambda: "not logged for learning" in caplog.text)
        assert len(worker.answer([Request(1, 1)])[0].items) == 10
        kafka.ensure_topics(settings, "served")
        eventually(lambda: worker.answer([Request(2, 1)]) and read(settings, "served"))


def failing_once(monkeypatch, owner, name):
    working, failed = getattr(owner, name), threading.Event()

    def fail(*_):
        monkeypatch.setattr(owner, name, working)
        failed.set()
        raise MemoryError

    monkeypatch.setattr(owner, name, fail)
    return failed


def test_a_worker_follows_new_versions_after_a_failed_copy(settings, monkeypatch):
    live(settings, shop())
    online = OnlineModel(settings, LiveModel(settings))
    failed = failing_once(monkeypatch, OnlineModel, "_combine")
    newer = live(settings, shop())
    eventually(failed.is_set)
    eventually(lambda: online.current().version == newer.version)


def test_answers_of_versions_that_take_turns_are_logged_under_their_own(settings):
    first = clicking_shop()
    models = [dataclasses.replace(first, version=name) for name in "aba"]
    with ServedLog(settings) as log:
        for user, model in enumerate(models):
            log(model, [Request(user, user)], *rank(model, [user]))
    users = {"a": [], "b": []}
    for served in (decode(it.value) for it in read(settings, "served")):
        users[served.version] += served.requests["user"].tolist()
    assert (sorted(users["a"]), users["b"]) == ([0, 2], [1])


def test_answers_are_logged_again_after_any_failure(settings, monkeypatch):
    model = clicking_shop()
    with ServedLog(settings) as log:
        failed = failing_once(monkeypatch, served_log, "pack")
        log(model, [Request(1, 7)], *rank(model, [7]))
        eventually(failed.is_set)
        log(model, [Request(2, 8)], *rank(model, [8]))
        eventually(lambda: read(settings, "served"))
