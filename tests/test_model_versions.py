"""Publishing, loading and switching model versions."""

import dataclasses
import json
import os
import subprocess
import sys
import time

import msgspec
import numba
import numpy as np
import pyarrow as pa
import pytest
from msgspec.structs import replace
from pyarrow import fs

from freshrank.core.catalog import build_catalog
from freshrank.core.linear import new_linear
from freshrank.core.model import Model
from freshrank.core.profiles import build_profiles
from freshrank.core.taste import plain_taste
from freshrank.schemas.errors import UserError
from freshrank.schemas.settings import Settings
from freshrank.schemas.tables import PROFILES
from freshrank.stores.checksums import SUMS, list_sums
from freshrank.stores.models import LiveModel, ModelStore, RefusedVersion


def small_model(clicks=True):
    keys = np.arange(20)
    ids = dict.fromkeys(("category", "brand", "campaign", "advertiser"), keys % 4)
    catalog = build_catalog(pa.table({"ad": keys, **ids, "price": keys + 0.5}), (keys, keys))
    linear = new_linear([(), ("price",)], np.arange(64 * clicks, dtype=np.float32), 0.05)
    tastes = tuple(plain_taste(len(axis.lookup.keys)) for axis in catalog.axes)
    profiles, values = build_profiles(PROFILES.empty_table())
    labels = pa.table({"id": [f"ad {key}" for key in keys], "name": pa.nulls(20, pa.string())})
    values |= {"../odd key": ["ü"]}
    return Model("", catalog, tastes, ("als",), linear, profiles, values, labels, (labels, labels))


@pytest.fixture
def settings(tmp_path):
    return Settings(home=str(tmp_path / "home"))


@pytest.fixture
def store(settings):
    return ModelStore(settings)


@pytest.fixture
def publish(store, settings):
    def run(data="data", clicks=True, live=None, settings=settings, **validation):
        report = {"validation": validation, "live_validation": live}
        return store.publish(small_model(clicks), settings, data, report, "<p>report</p>")

    return run


def folder(settings, version):
    return settings.home_path / "models" / version


def damage(settings, version, name="model.linear.weights.npy"):
    file = folder(settings, version) / name
    content = bytearray(file.read_bytes())
    content[-2] ^= 1
    file.unlink()
    file.write_bytes(content)


def point_at(settings, *history):
    draft = settings.home_path / "draft"
    draft.write_text(json.dumps({"format": 1, "history": history}))
    draft.replace(settings.home_path / "models" / "live.json")


def eventually(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def assert_same(left, right):
    assert type(left) is type(right)
    if isinstance(left, np.ndarray):
        assert numba.typeof(left) == numba.typeof(right)
        assert (left.shape, left.tobytes()) == (right.shape, right.tobytes())
    elif isinstance(left, tuple):
        for pair in zip(left, right, strict=True):
            assert_same(*pair)
    else:
        assert left == right


def test_a_model_comes_back_as_it_was(store, publish):
    version = publish().version
    loaded, model = store.load(version), dataclasses.replace(small_model(), version=version)
    for field in dataclasses.fields(Model):
        assert_same(getattr(loaded, field.name), getattr(model, field.name))
    assert store.report_page(version) == "<p>report</p>"


def test_writing_to_a_loaded_model_leaves_the_version_alone(store, publish):
    version = publish().version
    store.load(version).catalog.paused[:] = 1
    assert not store.load(version).catalog.paused.any()


def test_a_version_holds_no_secret_or_address(settings, publish):
    kafka = replace(settings.kafka, bootstrap="broker.internal:9092", password="hunter2")
    redis = replace(settings.redis, url="redis://:hunter2@cache.internal")
    version = publish(settings=replace(settings, kafka=kafka, redis=redis)).version
    content = b"".join(file.read_bytes() for file in folder(settings, version).iterdir())
    assert b"hunter2" not in content
    assert b".internal" not in content
    assert b"slow_half_life_hours" in content


@pytest.mark.parametrize(
    ("first", "second", "goes_live"),
    [
        ({"log_loss": 0.2}, {"log_loss": 0.19}, True),
        ({"log_loss": 0.2}, {"log_loss": 0.20001}, True),
        ({"log_loss": 0.2}, {"log_loss": 0.21}, False),
        ({"log_loss": 0.2}, {"log_loss": float("nan")}, False),
        ({"log_loss": 0.2, "auc": 0.6}, {"data": "new", "log_loss": 0.3, "auc": 0.62}, True),
        ({"log_loss": 0.2, "auc": 0.6}, {"data": "new", "log_loss": 0.1, "auc": 0.55}, False),
        ({"clicks": False, "recall": 0.4}, {"clicks": False, "recall": 0.3}, False),
        ({"clicks": False, "recall": 0.4}, {"clicks": False, "recall": 0.41}, True),
        ({"log_loss": 0.2, "recall": 0.4}, {"clicks": False, "recall": 0.5}, False),
        ({"clicks": False, "recall": 0.4}, {"log_loss": 0.2, "recall": 0.4}, True),
        ({"log_loss": 0.2, "auc": 0.6}, {"start": 9, "log_loss": 0.1, "auc": 0.55}, False),
        ({}, {}, True),
    ],
)
def test_a_worse_version_is_held_back(store, publish, first, second, goes_live):
    old, new = publish(**first), publish(**second)
    assert old.live
    assert new.live == goes_live
    assert store.live_version() == (new if goes_live else old).version
    assert store.versions() == [old.version, new.version]


def test_results_on_the_same_rows_outweigh_stored_ones(publish):
    old = publish(log_loss=0.2, auc=0.6).version
    assert not publish("new", live={"version": old, "log_loss": 0.1}, log_loss=0.15, auc=0.7).live
    assert publish("new", live={"version": old, "log_loss": 0.4}, log_loss=0.3, auc=0.5).live


def test_a_damaged_live_version_holds_nothing_back(settings, publish):
    damage(settings, publish(log_loss=0.1).version)
    assert publish(log_loss=0.2).live


def test_any_damaged_or_missing_file_is_refused(settings, store, publish):
    version = publish().version
    for file in sorted(folder(settings, version).iterdir()):
        content = file.read_bytes()
        damage(settings, version, file.name)
        with pytest.raises(RefusedVersion, match="damaged"):
            store.load(version)
        file.unlink()
        with pytest.raises(RefusedVersion, match=r"damaged|no model version"):
            store.promote(version)
        file.write_bytes(content)
    assert store.load(version).version == version


@pytest.mark.parametrize(
    ("change", "message"), [({"format": 2}, "format 2"), ({"fields": ["a"]}, "another release")]
)
def test_a_version_of_another_release_is_refused(settings, store, publish, change, message):
    version = publish().version
    path = folder(settings, version)
    manifest = msgspec.json.encode(replace(store.manifest(version), **change))
    (path / "manifest.json").write_bytes(manifest)
    (path / SUMS).unlink()
    (path / SUMS).write_bytes(list_sums(path))
    with pytest.raises(RefusedVersion, match=message):
        store.load(version)


@pytest.mark.parametrize(
    "change",
    [
        {"slow_half_life_hours": 1.0},
        {"weights": {"pv": 0.3, "fav": 0.4, "cart": 0.6, "buy": 1.0}},
        {"weights": {"fav": 0.4, "pv": 0.2, "cart": 0.6, "buy": 1.0}},
    ],
)
def test_other_interest_settings_are_refused(settings, publish, change):
    publish()
    with pytest.raises(RefusedVersion, match=f"interest.{next(iter(change))}"):
        LiveModel(replace(settings, interest=replace(settings.interest, **change))).current()


def test_rolling_back_and_pruning(settings, store, publish):
    first, second, third, fourth = (publish().version for _ in range(4))
    assert store.roll_back() == third
    held = store.load(first)
    assert store.prune(keep=0) == [first, fourth]
    assert held.linear.weights[63] == 63
    assert store.versions() == [second, third]
    assert store.roll_back() == second
    with pytest.raises(UserError, match="nothing to roll back to"):
        store.roll_back()


def test_an_unfinished_version_is_unseen_and_pruned_once_old(settings, store, publish):
    live, unfinished = publish(log_loss=0.1).version, publish(log_loss=0.2).version
    (folder(settings, unfinished) / SUMS).unlink()
    assert store.versions() == [live]
    store.prune()
    for file in folder(settings, unfinished).iterdir():
        os.utime(file, (0, 0))
    store.prune()
    assert not folder(settings, unfinished).exists()


def test_a_version_elsewhere_is_copied_once_and_a_spoilt_copy_again(
    settings, tmp_path, monkeypatch
):
    elsewhere = fs.SubTreeFileSystem(str(tmp_path), fs.LocalFileSystem()), "bucket"
    monkeypatch.setattr("freshrank.stores.versions.locate", lambda _: elsewhere)
    store = ModelStore(settings)
    version = store.publish(small_model(), settings, "data", {}).version
    store.load(version)
    name = "model.linear.weights.npy"
    source = tmp_path / "bucket" / version / name
    source.rename(tmp_path / "away")
    assert store.load(version).linear.weights[63] == 63
    (settings.home_path / "model-cache" / version / name).write_bytes(b"")
    with pytest.raises(RefusedVersion, match="missing"):
        store.load(version)
    (tmp_path / "away").rename(source)
    assert store.load(version).linear.weights[63] == 63


def test_the_live_model_follows_and_refuses_damage(settings, store, publish, caplog):
    live = LiveModel(settings)
    with pytest.raises(UserError, match="freshrank train"):
        live.current()
    first = publish(log_loss=0.2).version
    assert live.current() is live.current()
    second = publish(log_loss=0.1).version
    eventually(lambda: live.current().version == second)
    broken = publish(log_loss=0.3).version
    damage(settings, broken)
    point_at(settings, broken, first)
    eventually(lambda: caplog.records)
    time.sleep(1.1)
    assert live.current().version == second
    store.roll_back()
    eventually(lambda: live.current().version == first)
    [warning] = caplog.messages
    assert f"{broken} is damaged" in warning


def test_a_damaged_live_version_gives_way_at_start(settings, publish, caplog):
    good, broken = publish().version, publish().version
    damage(settings, broken)
    assert LiveModel(settings).current().version == good
    assert f"Using {good}" in caplog.text


def test_loading_imports_neither_spark_nor_pandas(settings, publish):
    publish()
    script = (
        "import sys; from freshrank.schemas.settings import Settings;"
        "from freshrank.stores.models import LiveModel;"
        "LiveModel(Settings(home=sys.argv[1])).current();"
        "assert not {'pyspark', 'pandas'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-P", "-c", script, settings.home], check=True)


def test_the_commands(bare_cli, publish, tmp_path):
    first, second = publish(log_loss=0.1).version, publish(log_loss=0.2).version
    listed = bare_cli.json("models", "list")
    assert [(row["version"], row["live"]) for row in listed] == [(first, True), (second, False)]
    bare_cli("models", "promote", second)
    assert f"version: {second}" in bare_cli("models", "show").stdout
    bare_cli("models", "show", "--html", "report.html")
    assert second in (tmp_path / "report.html").read_text()
    assert bare_cli.json("models", "rollback") == [{"version": first, "live": True}]
    assert bare_cli.json("models", "prune", "--keep", 0) == [{"deleted": [second]}]
    assert "no model version '../x'" in bare_cli("models", "promote", "../x", check=False).stderr
