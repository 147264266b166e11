"""Formats, repeatability, and care for the folder that is written to."""

import json
from pathlib import Path

import pandas as pd
import pytest
from typer.testing import CliRunner

from freshrank.cli.app import app
from freshrank.producers.simulator import World, history, simulate
from freshrank.producers.simulator.folder import Folder
from freshrank.schemas.errors import UserError

SMALL = {"users": 150, "events_per_user": 30}
TABLES = ("behavior_log", "raw_sample", "ad_feature", "user_profile")


@pytest.fixture(autouse=True)
def several_parts(monkeypatch):
    monkeypatch.setattr(history, "_ROWS_PER_PART", 1_500)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("format", ["csv", "csv.gz", "parquet"])
def test_the_seed_alone_decides_the_bytes(tmp_path, monkeypatch, format):
    for name, seed, threads in (("a", 1, 1), ("b", 1, 4), ("c", 2, 4)):
        monkeypatch.setattr("pyarrow.cpu_count", lambda threads=threads: threads)
        simulate(tmp_path / name, seed=seed, format=format, **SMALL)
    first, same, other = (contents(tmp_path / name) for name in "abc")
    assert first == same
    assert all(first[name] != other[name] for name in first)


def test_formats_hold_the_same_rows(tmp_path):
    for format in ("csv", "csv.gz", "parquet"):
        manifest = simulate(tmp_path / format, format=format, **SMALL)
    for table in TABLES:
        plain = pd.read_csv(tmp_path / "csv" / f"{table}.csv")
        assert len(plain) == manifest.rows[table]
        assert plain.equals(pd.read_csv(tmp_path / "csv.gz" / f"{table}.csv.gz"))
        assert plain.equals(pd.read_parquet(tmp_path / "parquet" / f"{table}.parquet"))


def test_string_ids_are_the_same_world_and_still_join(tmp_path):
    simulate(tmp_path / "numbers", **SMALL)
    simulate(tmp_path / "text", string_ids=True, **SMALL)
    for table in (*TABLES, "names"):
        numbers, text = (
            pd.read_csv(tmp_path / kind / f"{table}.csv", dtype=str, keep_default_na=False)
            for kind in ("numbers", "text")
        )
        assert not numbers.equals(text)
        assert numbers.equals(text.replace(r"^[a-z]+(\d+)$", r"\1", regex=True))
    shown, ads = (pd.read_csv(tmp_path / "text" / f"{name}.csv") for name in TABLES[1:3])
    assert shown.adgroup_id.isin(ads.adgroup_id).all()


@pytest.mark.parametrize("users", [1, 2, 9])
def test_the_smallest_worlds_work(tmp_path, users):
    for seed in range(5):
        rows = simulate(tmp_path, users=users, seed=seed, ads=100, events_per_user=1).rows
        assert rows["raw_sample"] >= users
        assert len(pd.read_csv(tmp_path / "behavior_log.csv")) == rows["behavior_log"]


def test_a_new_run_replaces_the_old_one_and_nothing_else(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    simulate(tmp_path, **SMALL)
    manifest = simulate(tmp_path, format="parquet", **SMALL)
    assert set(contents(tmp_path)) == {*manifest.files, "simulation.json", "notes.txt"}
    assert "raw_sample.csv" not in manifest.files


@pytest.mark.parametrize("simulated_before", [False, True])
@pytest.mark.parametrize("name", ["raw_sample.csv", "Behavior_Log.csv.tar.gz", "simulation.json"])
def test_other_data_is_never_overwritten(tmp_path, name, simulated_before):
    if simulated_before:
        simulate(tmp_path, **SMALL)
    (tmp_path / name).write_text("precious")
    before = contents(tmp_path)
    with pytest.raises(UserError, match=name):
        simulate(tmp_path, **SMALL)
    assert contents(tmp_path) == before


def test_an_interrupted_run_keeps_the_earlier_dataset(tmp_path, monkeypatch):
    simulate(tmp_path, **SMALL)
    before = contents(tmp_path)
    live_through = history.live_through

    def interrupted(world, users, part):
        if part == 2:
            raise KeyboardInterrupt
        return live_through(world, users, part)

    monkeypatch.setattr(history, "live_through", interrupted)
    with pytest.raises(KeyboardInterrupt):
        simulate(tmp_path, seed=9, **SMALL)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("renames", range(7))
def test_a_half_published_dataset_has_no_catalog_and_heals(tmp_path, monkeypatch, renames):
    simulate(tmp_path, **SMALL)
    replace, done = Path.replace, []

    def interrupted(source, target):
        if len(done) == renames:
            raise KeyboardInterrupt
        done.append(replace(source, target))

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", interrupted)
        with pytest.raises(KeyboardInterrupt):
            simulate(tmp_path, seed=9, **SMALL)
    assert "ad_feature.csv" not in contents(tmp_path)
    manifest = simulate(tmp_path, seed=9, **SMALL)
    assert set(contents(tmp_path)) == {*manifest.files, "simulation.json"}


def test_two_runs_cannot_share_a_folder(tmp_path):
    with Folder(tmp_path).claimed(), pytest.raises(UserError, match="Another simulation"):
        simulate(tmp_path, **SMALL)


def test_another_version_is_not_rebuilt(tmp_path):
    simulate(tmp_path, **SMALL)
    path = tmp_path / "simulation.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"version": 99}))
    with pytest.raises(UserError, match="version 99"):
        World.load(tmp_path)


@pytest.fixture
def run(monkeypatch):
    monkeypatch.setattr("signal.signal", lambda *_: None)
    return lambda *arguments: CliRunner().invoke(app, ["simulate", *map(str, arguments)])


def test_the_command_reports_rows_as_json(tmp_path, run):
    result = run(tmp_path, "--users", 20, "--ads", 300, "--format", "csv.gz", "--json")
    rows = json.loads(result.stdout)["rows"]
    assert rows["ad_feature"] == 300
    assert rows == {name: len(pd.read_csv(tmp_path / f"{name}.csv.gz")) for name in TABLES}


@pytest.mark.parametrize(
    ("option", "value"),
    [
        ("--users", 0),
        ("--users", 10**9),
        ("--ads", 5),
        ("--seed", -1),
        ("--events-per-user", "nan"),
    ],
)
def test_a_bad_option_is_named_and_nothing_is_written(tmp_path, run, option, value):
    result = run(tmp_path / "out", option, value)
    assert result.exit_code == 1
    assert f"error: {option} must be from" in result.stderr
    assert not (tmp_path / "out").exists()


def test_a_file_is_no_folder(tmp_path, run):
    (tmp_path / "file").touch()
    assert "error: Cannot write to" in run(tmp_path / "file").stderr
