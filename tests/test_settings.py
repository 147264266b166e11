"""Settings from the file, the environment and --set."""

import os
from pathlib import Path

import pytest

from freshrank.schemas.errors import UserError
from freshrank.schemas.settings import Settings
from freshrank.stores.settings_file import environment_name, load_settings, setting_kinds

FILE = Path("freshrank.toml")


@pytest.fixture(autouse=True)
def _nothing_set(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith("FRESHRANK_")]:
        monkeypatch.delenv(name)


def test_with_nothing_set_the_defaults_hold():
    assert load_settings() == Settings()


def test_the_environment_beats_the_file_and_a_flag_beats_both(monkeypatch):
    FILE.write_text('[kafka]\npartitions = 3\nreplication = 3\ntopic_prefix = "file"')
    monkeypatch.setenv("FRESHRANK_KAFKA_PARTITIONS", "4")
    monkeypatch.setenv("FRESHRANK_KAFKA_REPLICATION", "4")
    monkeypatch.setenv("FRESHRANK_KAFKA_TOPIC_PREFIX", "")
    kafka = load_settings(None, ["kafka.partitions=9", "kafka.partitions=5"]).kafka
    assert (kafka.topic_prefix, kafka.replication, kafka.partitions) == ("file", 4, 5)


def test_a_named_file_replaces_the_default_one_and_may_have_a_bom():
    FILE.write_text("[redis]\nshards = 3")
    Path("other.toml").write_bytes(b"\xef\xbb\xbf[kafka]\r\npartitions = 7\r\n")
    settings = load_settings(Path("other.toml"))
    assert (settings.kafka.partitions, settings.redis.shards) == (7, 16)


def test_text_stays_text_and_other_values_are_toml(monkeypatch):
    monkeypatch.setenv("FRESHRANK_KAFKA_PASSWORD", "0123")
    monkeypatch.setenv("FRESHRANK_INTEREST_WEIGHTS", "{ view = 1, order = 5 }")
    flags = [
        "kafka.username=true",
        "kafka.tls=true",
        "recall.sources=[]",
        "redis.url=redis://h?a=b",
    ]
    settings = load_settings(None, flags)
    assert (settings.kafka.password, settings.kafka.username) == ("0123", "true")
    assert settings.kafka.security_protocol == "SASL_SSL"
    assert settings.interest.weights == {"view": 1, "order": 5}
    assert (settings.recall.sources, settings.redis.url) == ([], "redis://h?a=b")


def test_setting_one_entry_keeps_the_rest_of_its_table():
    settings = load_settings(None, ["interest.weights.buy=2", "spark.conf.spark.ui.port=4050"])
    assert settings.interest.weights == {"pv": 0.2, "fav": 0.4, "cart": 0.6, "buy": 2}
    assert settings.spark.conf == {"spark.ui.port": "4050"}


@pytest.mark.parametrize(
    ("content", "flag", "message"),
    [
        ("[kafka]\npartitons = 3", None, "Did you mean `kafka.partitions`"),
        ("[kafak]\npartitions = 3", None, "Did you mean `kafka.partitions`"),
        ('kafka = "host:9092"', None, r"write it as \[kafka\]"),
        ("shards = 3", None, "Did you mean `redis.shards`"),
        ("[kafka]\nidle_days = 3", None, "Did you mean `stream.idle_days`"),
        ("", "log.format=jsno", "It takes 'json', 'text'"),
        ("[kafka", None, "Cannot read the settings in freshrank.toml"),
        ('[kafka]\npartitions = "many"', None, "kafka.partitions"),
        ('[spark]\nconf = "a=b"', "spark.conf.c=d", "spark.conf"),
        ("", "redis.shard=3", "Did you mean `redis.shards`"),
        ("", "redis.shards", "NAME=VALUE"),
        ("", "redis.shards=0", "redis.shards"),
        ("", "redis.key_prefix={a}", "redis.key_prefix"),
        ("", "interest.rule=newest", "interest.rule"),
        ("", "interest.weights.pv=-1", "interest.weights"),
        ("", "stream.idle_days=nan", "stream.idle_days"),
        ("", "stream.idle_days=inf", "stream.idle_days"),
    ],
)
def test_a_mistake_is_named(content, flag, message):
    FILE.write_text(content)
    with pytest.raises(UserError, match=message):
        load_settings(None, [flag] if flag else [])


def test_no_two_settings_share_a_variable():
    names = [environment_name(name) for name, _ in setting_kinds()]
    assert len(set(names)) == len(names)


def test_a_command_reports_a_missing_file_without_a_traceback(bare_cli):
    done = bare_cli("schema", "event", "--config", "absent.toml", check=False)
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr.startswith("error: Cannot read the settings in absent.toml")


@pytest.mark.parametrize(
    ("variable", "meant"),
    [
        ("KAFKA_BOOSTRAP", "KAFKA_BOOTSTRAP"),
        ("KAFKA_BOOTSTRAP_SERVERS", "KAFKA_BOOTSTRAP"),
        ("REDDIS_URL", "REDIS_URL"),
        ("redis_url", "REDIS_URL"),
        ("CONFG", "CONFIG"),
    ],
)
def test_a_misspelt_variable_is_refused_without_its_value(monkeypatch, variable, meant):
    monkeypatch.setenv(f"FRESHRANK_{variable}", "hunter2")
    with pytest.raises(UserError, match=rf"Did you mean FRESHRANK_{meant}\?") as refusal:
        load_settings()
    assert "hunter2" not in str(refusal.value)


def test_an_applications_own_variables_are_left_alone(monkeypatch):
    for name in ("URL", "API_KEY", "CACHE", "BENCH_DIR", "VERSION"):
        monkeypatch.setenv(f"FRESHRANK_{name}", "x")
    assert load_settings() == Settings()
