"""What commands may create in Kafka, and what the quick ones may load."""

import pytest
from typer.testing import CliRunner

from freshrank.cli.app import app
from freshrank.stores import kafka
from tests.core.shop import NOON, shop
from tests.streaming.pipeline import changed, publish

READING = ["user show 1", "catalog show 1", "dead-letters list", "export --to lists.parquet"]
WRITING = [
    "user forget 1",
    "catalog pause 1",
    "catalog set 1 --price 2",
    "catalog load log.csv",
    "profiles set 1 age_level=2",
    "profiles load log.csv",
    "dead-letters resend",
    "archive",
]


@pytest.fixture
def run(cli, monkeypatch):
    """Runs a command in this process, and gives its result."""
    publish(cli.settings, shop())
    monkeypatch.chdir(cli.cwd)
    (cli.cwd / "log.csv").write_text(f"user,time,behavior,category\n1,{NOON},pv,1\n")
    return lambda line: CliRunner().invoke(app, line, env=cli.environment())


def topics(settings):
    with kafka.admin(settings) as admin:
        return kafka.TOPIC_CONFIGS.keys() - kafka.missing_topics(admin, settings)


def test_only_a_replay_begins_a_deployment_and_not_under_a_mistyped_prefix(run, cli, settings):
    for line in READING + WRITING:
        assert "There is no deployment" in run(line).stderr, line
    assert not topics(settings)
    assert run("replay log.csv").exit_code == 0
    assert topics(settings) == set(kafka.TOPIC_CONFIGS)

    prefix = settings.kafka.topic_prefix
    cli.settings = changed(settings, "kafka", topic_prefix=prefix[:-1])
    assert f"Did you mean {prefix!r}?" in run("replay log.csv").stderr
    assert not topics(cli.settings)


def test_a_command_that_only_reads_creates_no_missing_topic(run, settings):
    kafka.ensure_topics(settings, "events")
    for line in READING:
        assert "Kafka has no topic" in run(line).stderr, line
    assert topics(settings) == {"events"}


@pytest.mark.parametrize("line", ["models list", "models show", "dead-letters list", "status"])
def test_a_quick_command_loads_no_compiler(cli, settings, line):
    publish(settings, shop())
    kafka.ensure_topics(settings)
    imports = cli(*line.split(), env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert "msgspec" in imports
    assert "numba" not in imports
