"""Real workers for the tests, and plain ways to call them."""

import http.client
import json
import signal
import subprocess
import time
from contextlib import closing, contextmanager
from typing import NamedTuple
from urllib.parse import urlsplit

from freshrank.cli.stack import local_stack
from freshrank.core.ids import id_keys
from freshrank.stores import kafka
from freshrank.stores.redis_client import connect
from freshrank.stores.redis_keys import Keys
from tests.core.shop import BUY, Folder, event, shop


class Reply(NamedTuple):
    status: int
    text: str
    headers: http.client.HTTPMessage

    @property
    def json(self):
        return json.loads(self.text)


def call(url, path, headers=None, method="GET", body=None):
    with closing(http.client.HTTPConnection(urlsplit(url).netloc, timeout=30)) as connection:
        connection.request(method, path, body, headers or {})
        reply = connection.getresponse()
        return Reply(reply.status, reply.read().decode(), reply.headers)


def post(url, path, body, headers=None):
    body = json.dumps(body, indent=1) if isinstance(body, dict | list) else body
    return call(url, path, {"Content-Type": "application/json"} | (headers or {}), "POST", body)


@contextmanager
def serving(cli, env=None, stop=signal.SIGTERM):
    log = cli.cwd / "worker.log"
    with log.open("w") as errors:
        worker = cli.start("serve", "--json", env=env, stdout=subprocess.PIPE, stderr=errors)
    line = worker.stdout.readline()
    assert line, log.read_text()
    url = json.loads(line)["http"]
    with closing(http.client.HTTPConnection(urlsplit(url).netloc)) as kept_alive:
        kept_alive.connect()
        yield url
        worker.send_signal(stop)
        worker.communicate(timeout=30)
    assert worker.returncode == 130
    assert "Traceback" not in log.read_text()
    assert local_stack(cli.settings).addresses().get("http") != url


def has_bought(settings, user, category):
    """Gives a user the state that the stream would."""
    state = Folder(shop())([event(int(time.time()), BUY, category)])
    with closing(connect(settings)) as redis:
        redis.set(Keys(settings).states(id_keys([user])[0])[0], state)


@contextmanager
def written(settings, topic):
    """Yields a list that, after the block, holds the records that the topic gained during it."""
    name, values = settings.kafka.topic(topic), []
    with kafka.admin(settings) as admin:
        starts = kafka.topic_info(admin, name).end
        yield values
        ends = kafka.topic_info(admin, name).end
    with closing(kafka.consumer(settings, fetch_max_wait_ms=10)) as reader:
        for partition, span in enumerate(zip(starts, ends, strict=True)):
            values += [it.value for it in kafka.read_range(reader, name, partition, *span)]


def lines(records):
    return [json.loads(line) for record in records for line in record.splitlines()]
