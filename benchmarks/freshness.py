"""How soon a live event shows in an answer."""

import time
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlsplit

import msgspec
import numpy as np
import pyarrow as pa

from benchmarks import http, load
from benchmarks.answers import check_form
from benchmarks.result import Result
from benchmarks.rig import USERS, freshrank, rig
from benchmarks.stream import counting, streamed, streaming
from freshrank.schemas.messages import Response
from freshrank.stores.redis_client import connect
from freshrank.stores.user_states import UserStates

_RATE, _WARM_UP_SECONDS, _SECONDS, _PROBE_EVERY = 5000, 30, 30, 50
_BATCH = 100  # the most requests in one call


class _Probes:
    """Events of new users, who get a fallback until an answer has seen their event.

    Redis is watched to know when to ask, as asking all the time would be a load of its own.
    """

    def __init__(self, states: UserStates, link: HTTPConnection) -> None:
        self._states, self._link = states, link
        self.waiting: dict[int, float] = {}  # by user, when the event was due
        self.delays: dict[float, float] = {}  # by that time

    def ask(self, users: list[int]) -> list[Response]:
        body = msgspec.json.encode([{"user": user} for user in users])
        self._link.request(
            "POST", "/v1/recommend/batch", body, {"Content-Type": "application/json"}
        )
        return msgspec.json.decode(self._link.getresponse().read(), type=list[Response])

    def look(self) -> None:
        users = list(self.waiting)[:_BATCH]
        values = self._states.fetch(np.array(users, np.int64))
        if seen := [user for user, value in zip(users, values, strict=True) if value]:
            answers, now = self.ask(seen), time.perf_counter()
            check_form(answers)
            self.delays |= {due: now - due for due in map(self.waiting.pop, seen)}


def run() -> list[Result]:
    """From when an event is due to be sent until an answer reflects it, for every fiftieth."""
    settings, count = streamed(), _RATE * (_WARM_UP_SECONDS + _SECONDS)
    log, numbers = rig().log.slice(len(rig().log) // 2, count), np.arange(count)
    users = np.where(numbers % _PROBE_EVERY, log["user"].to_numpy(), 10 * USERS + numbers)
    records = list(load.event_records(log.set_column(0, "user", pa.array(users)), settings))
    sender, topic = load.producer(settings, linger_ms=2), settings.kafka.topic("events")
    with (
        counting(settings, users),
        http.serving(freshrank("serve"), settings) as (url, _),
        streaming(settings) as wait_for,
        closing(HTTPConnection(urlsplit(url).netloc)) as link,
    ):
        probes = _Probes(UserStates(connect(settings), settings), link)
        check_form(probes.ask([int(users[0])]), "unknown-user")
        for some, due in load.on_schedule(_RATE, count, tick=0.004):
            for number, when in zip(some, due.tolist(), strict=True):
                sender.produce(topic, records[number][1], records[number][0])
                if number % _PROBE_EVERY == 0:
                    probes.waiting[int(users[number])] = when
            sender.poll(0)
            probes.look()
        while probes.waiting:
            assert time.perf_counter() - min(probes.waiting.values()) < 120, (
                "the stream has stopped"
            )
            time.sleep(0.004)
            probes.look()
        sender.flush()
        wait_for(count)
    delays = [probes.delays[due] for due in sorted(probes.delays)]
    return load.percentiles(
        "freshness",
        delays[_RATE * _WARM_UP_SECONDS // _PROBE_EVERY :],
        f"sent to visible in an answer over HTTP, {_RATE:,} events/s; simulated",
    )
