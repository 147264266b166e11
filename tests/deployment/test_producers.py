import csv
import json
import select
import socket
import subprocess
from collections import defaultdict
from contextlib import closing, suppress
from pathlib import Path

import pytest
from kafka.partitioner import murmur2

from freshrank.deploy.layout import HOST
from freshrank.stores import kafka
from freshrank.stores.dead_letters import waiting_letters
from freshrank.stores.tables.values import MISSING
from tests.deployment.installs import program
from tests.deployment.runs import catch_up, states
from tests.drill.verdict import alike, read_states
from tests.drill.waiting import wait_for

RSYSLOG_CONF = Path(__file__).parents[2] / "deploy" / "rsyslog.conf"


@pytest.fixture
def settings(settings, reference):
    kafka.ensure_topics(settings)
    return reference.with_model(settings)


@pytest.fixture(scope="module")
def log(reference):
    """The header, and the rows in the order in which they happened."""
    header, *rows = reference.log.read_text().splitlines(keepends=True)
    return header, sorted(rows, key=lambda row: int(row.split(",")[1]))


def _events(rows):
    for user, time, behavior, category, brand in csv.reader(rows):
        numbers = {"user": user, "time": time, "category": category, "brand": brand}
        given = {name: int(text) for name, text in numbers.items() if text not in MISSING}
        yield given | {"behavior": behavior}


def _kcat(settings, lines, *options):
    where = ["-b", settings.kafka.bootstrap, "-t", settings.kafka.topic("events")]
    command = [program("kcat", "kcat"), "-P", *where, "-X", "enable.idempotence=true", *options]
    subprocess.run(command, input="\n".join(lines), text=True, check=True, timeout=120)


def _topic(settings):
    with kafka.admin(settings) as client:
        return kafka.topic_info(client, settings.kafka.topic("events"))


def _records(settings):
    topic = _topic(settings)
    with closing(kafka.consumer(settings)) as reader:
        for partition, end in enumerate(topic.end):
            yield from kafka.read_range(reader, topic.name, partition, 0, end)


def test_another_partitioner_gives_the_same_bytes(reference, settings, log):
    _kcat(settings, [f"{it['user']}|{json.dumps(it)}" for it in _events(log[1])], "-K", "|")
    ours = settings.kafka.partitions
    assert any(it.partition != (murmur2(it.key) & 0x7FFFFFFF) % ours for it in _records(settings))
    assert catch_up(settings)["events"] == reference.events
    assert states(settings) == states(reference.settings)


def _assert_same_interests(settings, reference):
    """Kafka fixes no order among partitions, so the bytes may differ."""
    found, wanted = read_states(settings), read_states(reference.settings)
    assert found.keys() == wanted.keys()
    assert not [user for user in wanted if not alike(found[user], wanted[user])]


def test_events_without_a_key_give_the_same_interests(reference, settings, log):
    _kcat(settings, map(json.dumps, _events(log[1])), "-X", "sticky.partitioning.linger.ms=0")
    places = defaultdict(set)
    for record in _records(settings):
        assert record.key is None
        places[json.loads(record.value)["user"]].add(record.partition)
    assert sum(len(own) > 1 for own in places.values()) > len(places) / 2
    assert catch_up(settings)["events"] == reference.events
    _assert_same_interests(settings, reference)


def _relay(client, address):
    host, _, port = address.rpartition(":")
    with socket.create_connection((host, int(port))) as broker, suppress(ConnectionError):
        other = {client: broker, broker: client}
        while ready := select.select(other, [], [], 60)[0]:
            if not (data := ready[0].recv(65_536)):
                return
            other[ready[0]].sendall(data)


def test_rsyslog_ships_a_growing_csv_file(reference, settings, log, processes, tmp_path):
    header, rows = log
    file, quarter = tmp_path / "behavior.csv", len(rows) // 4
    variables = {
        "EVENTS_FILE": str(file),
        "EVENTS_BROKER": settings.kafka.bootstrap,
        "EVENTS_TOPIC": settings.kafka.topic("events"),
        "EVENTS_SPOOL": str(tmp_path),
    }
    command = [program("rsyslogd", "rsyslog-kafka"), "-n", "-i", "NONE", "-f", RSYSLOG_CONF]
    written = []

    def append(lines):
        written.extend(lines)
        with file.open("a") as output:
            output.writelines(lines)

    def arrive():
        def arrived():
            assert shipper.poll() is None, processes.log("rsyslog").read_text()
            return sum(_topic(settings).end) >= len(written)

        wait_for("rsyslog (apt-get install rsyslog-kafka)", arrived, every=0.5)

    append([header, *rows[:quarter]])
    shipper = processes.spawn("rsyslog", command, variables, tmp_path)
    arrive()
    append(rows[quarter : 2 * quarter])
    arrive()
    processes.stop("rsyslog")
    append(rows[2 * quarter : 3 * quarter])
    with socket.create_server((HOST, 0)) as late:  # a broker that answers only after the stop
        late.settimeout(60)
        away = {"EVENTS_BROKER": f"{HOST}:{late.getsockname()[1]}"}
        shipper = processes.spawn("rsyslog", command, variables | away, tmp_path)
        with late.accept()[0] as client:
            with pytest.raises(subprocess.TimeoutExpired):
                shipper.wait(2)
            shipper.terminate()
            with pytest.raises(subprocess.TimeoutExpired):
                shipper.wait(3)
            _relay(client, settings.kafka.bootstrap)
        shipper.wait(60)
    shipper = processes.spawn("rsyslog", command, variables, tmp_path)
    arrive()
    file.rename(tmp_path / "behavior.csv.1")
    append(rows[3 * quarter :])
    arrive()
    processes.stop("rsyslog")

    sent = sorted(record.value.decode() for record in _records(settings))
    assert sent == sorted(line.rstrip("\n") for line in written)
    assert catch_up(settings)["events"] == reference.events
    refused = [letter.value.decode() for letter in waiting_letters(settings)]
    assert header.rstrip("\n") in refused
    assert len(refused) == len(written) - reference.events
    _assert_same_interests(settings, reference)
