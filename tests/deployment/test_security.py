import re
import threading
from contextlib import closing, contextmanager, suppress

import psutil
import pytest
from msgspec.structs import replace

from freshrank.schemas.settings.services import RedisSettings
from freshrank.stores import kafka
from freshrank.stores.redis_client import connect, primaries
from tests.deployment.installs import valkey_server
from tests.deployment.runs import SECONDS, recommendations, replay_and_catch_up, states
from tests.deployment.secured import SECRET, make_certificates, secured_kafka, secured_redis

# Spark logs each Kafka client's configuration at this level, which is spark-submit's default.
LOG4J = """
appender.file.type = File
appender.file.name = file
appender.file.fileName = spark.log
rootLogger.level = info
rootLogger.appenderRef.file.ref = file
"""


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    make_certificates(folder := tmp_path_factory.mktemp("certificates"))
    return folder


@pytest.fixture(scope="module")
def servers(certificates, tmp_path_factory):
    with (
        secured_redis(tmp_path_factory.mktemp("redis"), certificates) as url,
        secured_kafka(tmp_path_factory.mktemp("kafka"), certificates) as brokers,
    ):
        yield {"kafka": brokers, "redis": RedisSettings(url=url)}


@contextmanager
def command_lines():
    """Collects those of every process below this one."""
    seen, stop = set(), threading.Event()

    def watch():
        while not stop.wait(0.2):
            for child in psutil.Process().children(recursive=True):
                with suppress(psutil.Error):
                    seen.add(" ".join(child.cmdline()))

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield seen
    finally:
        stop.set()
        watcher.join()


def test_every_component_logs_in_and_shows_no_password(
    reference, reference_answers, servers, cli, tmp_path
):
    (tmp_path / "log4j2.properties").write_text(LOG4J)
    talkative = {"spark.driver.extraJavaOptions": "-Dlog4j2.configurationFile=log4j2.properties"}
    talkative["spark.log.level"] = "INFO"
    spark = replace(cli.settings.spark, conf=cli.settings.spark.conf | talkative)
    settings = cli.settings = reference.with_model(replace(cli.settings, spark=spark, **servers))
    with command_lines() as lines, (tmp_path / "serve.log").open("w") as serve_log:
        done = [cli("status"), cli("replay", reference.log)]
        with closing(kafka.producer(settings)) as producer:  # executors write dead letters
            producer.send(settings.kafka.topic("events"), b"not an event").get()
        done += [cli("stream", "--until-caught-up", timeout=SECONDS)]
        assert states(settings) == states(reference.settings)
        assert recommendations(cli, stderr=serve_log) == reference_answers
        done += [cli("dead-letters", "list")]
        assert "not an event" in done[-1].stdout
        done += [cli("user", "show", 1), cli("user", "forget", 1)]
        assert states(reference.settings).keys() - states(settings).keys() == {1}

    assert any("SparkSubmit" in line for line in lines)
    assert b"sasl.jaas.config" in (tmp_path / "spark.log").read_bytes()
    assert not [
        text for text in (*lines, *(it.stdout + it.stderr for it in done)) if SECRET in text
    ]
    files = [*tmp_path.glob("*.log"), *(it for it in settings.home_path.rglob("*") if it.is_file())]
    assert not [file for file in files if SECRET.encode() in file.read_bytes()]


@pytest.mark.parametrize("server", ["Kafka", "Redis"])
@pytest.mark.parametrize("wrong", ["password", "authority"])
def test_a_refusal_names_its_cause_and_no_password(servers, bare_cli, server, wrong):
    old, new = (SECRET, f"{SECRET}x") if wrong == "password" else ("ca.crt", "stranger.crt")
    brokers, url = servers["kafka"], servers["redis"].url
    bare_cli.settings = replace(
        bare_cli.settings,
        kafka=replace(
            brokers,
            password=brokers.password.replace(old, new),
            ca_file=brokers.ca_file.replace(old, new),
        ),
        redis=RedisSettings(url=url.replace(old, new)),
    )
    command = ("dead-letters", "list") if server == "Kafka" else ("user", "show", 1)
    done = bare_cli(*command, check=False)
    assert done.returncode == 1
    error = done.stderr.splitlines()[-1]
    assert error.startswith(f"error: Cannot connect to {server}")
    assert re.search("credentials|password" if wrong == "password" else "certificate", error)
    assert "Traceback" not in done.stderr
    assert SECRET not in done.stdout + done.stderr


@pytest.mark.parametrize(("name", "cluster"), [("valkey", False), ("redis", True)])
def test_other_secured_stores_hold_the_same_states(
    reference, certificates, settings, tmp_path, name, cluster
):
    server = valkey_server() if name == "valkey" else ""
    with secured_redis(tmp_path, certificates, server, cluster) as url:
        settings = reference.with_model(replace(settings, redis=RedisSettings(url=url)))
        with closing(connect(settings)) as client:
            names = [node.info().get("server_name", "redis") for node in primaries(client)]
        assert names == [name] * (3 if cluster else 1)
        replay_and_catch_up(reference.log, settings)
        assert states(settings) == states(reference.settings)
