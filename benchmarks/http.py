"""Requests over HTTP: how soon one worker answers them, and how many."""

import select
import selectors
import socket
import sys
import time
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from urllib.parse import urlsplit

import httptools
import numpy as np
import psutil

from benchmarks import load
from benchmarks import rig as shared
from benchmarks.answers import check_answers, check_form, decoded
from benchmarks.result import Result
from benchmarks.rig import freshrank, rig, running
from benchmarks.serve import SLOT, askers
from benchmarks.stream import streamed
from freshrank.cli.stack import local_stack
from freshrank.schemas.messages import Request, Response
from freshrank.schemas.settings import Settings
from freshrank.stores.progress import progress

_RATE, _WARM_UP_SECONDS, _SECONDS, _CONNECTIONS = 1000, 10, 20, 64
_REQUESTS, _PLAIN_REQUESTS = 150_000, 40_000


class _Connection:
    """Kept alive, with one request at a time. The `on_` methods are the parser's callbacks."""

    def __init__(self, link: socket.socket) -> None:
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.link, self._parser = link, httptools.HttpResponseParser(self)

    def ask(self, number: int, request: bytes) -> None:
        self.number, self.body, self._complete = number, b"", False
        self.link.sendall(request)

    def has_answer(self) -> bool:
        data = self.link.recv(65_536)
        assert data, "the worker closed a connection"
        self._parser.feed_data(data)
        return self._complete

    def on_body(self, body: bytes) -> None:
        self.body += body

    def on_message_complete(self) -> None:
        assert self._parser.get_status_code() == 200, self.body
        self._complete = True


def _requests(url: str, users: Sequence[int]) -> list[bytes]:
    host = urlsplit(url).netloc
    form = f"GET /v1/recommend?user=%d&n=10&slot={SLOT} HTTP/1.1\r\nHost: {host}\r\n\r\n"
    return [(form % user).encode() for user in users]


@contextmanager
def _connections(url: str) -> Iterator[list[_Connection]]:
    place = urlsplit(url)
    with ExitStack() as links:
        yield [
            _Connection(links.enter_context(socket.create_connection((place.hostname, place.port))))
            for _ in range(_CONNECTIONS)
        ]


def _responses(users: Sequence[int], bodies: Iterable[bytes]) -> list[Response]:
    responses = list(map(decoded, bodies))
    assert [it.user for it in responses] == list(users)
    check_form(responses)
    return responses


def check(settings: Settings, responses: list[Response], since: float) -> None:
    check_answers(settings, [Request(it.id, it.user, SLOT) for it in responses], responses, since)


def delays(url: str, users: Sequence[int], rate: float) -> tuple[list[float], list[Response]]:
    """By request, from when it is due until its answer is read, however late it was sent."""
    requests = _requests(url, users)
    heard: dict[int, tuple[float, bytes]] = {}
    with _connections(url) as connections:
        idle = deque(connections)
        busy: dict[socket.socket, _Connection] = {}
        start, sent = time.perf_counter(), 0
        while len(heard) < len(users):
            assert time.perf_counter() - start < 2 * len(users) / rate + 10
            while idle and sent < len(users) and start + sent / rate <= time.perf_counter():
                connection = idle.popleft()
                connection.ask(sent, requests[sent])
                busy[connection.link], sent = connection, sent + 1
            wait = start + sent / rate - time.perf_counter() if idle and sent < len(users) else 1
            # Unlike epoll, select can wait for less than a millisecond.
            for link in select.select(busy, [], [], max(wait, 0))[0]:
                if busy[link].has_answer():
                    connection = busy.pop(link)
                    heard[connection.number] = time.perf_counter(), connection.body
                    idle.append(connection)
    times, bodies = zip(*(heard[number] for number in range(len(users))), strict=True)
    seconds = [when - start - number / rate for number, when in enumerate(times)]
    return seconds, _responses(users, bodies)


def saturate(url: str, users: Sequence[int]) -> tuple[float, list[Response]]:
    """Answers a second, while each connection asks again as soon as it is answered."""
    requests, bodies = enumerate(_requests(url, users)), {}
    with _connections(url) as connections, selectors.DefaultSelector() as selector:
        start = time.perf_counter()
        for connection in connections:
            selector.register(connection.link, selectors.EVENT_READ, connection)
            connection.ask(*next(requests))
        while len(bodies) < len(users):
            ready = selector.select(30)
            assert ready, "the worker is silent"
            for key, _ in ready:
                if (connection := key.data).has_answer():
                    bodies[connection.number] = connection.body
                    if request := next(requests, None):
                        connection.ask(*request)
        seconds = time.perf_counter() - start
    return len(users) / seconds, _responses(users, map(bodies.get, range(len(users))))


@contextmanager
def serving(command: list[str], settings: Settings) -> Iterator[tuple[str, psutil.Process]]:
    with running(command, settings) as server, progress("Measuring HTTP"):
        while not (url := local_stack(settings).addresses().get("http")):
            assert server.poll() is None
            time.sleep(0.1)
        yield url, psutil.Process(server.pid)


def round_trip() -> list[Result]:
    users = np.resize(askers(), _RATE * (_WARM_UP_SECONDS + _SECONDS)).tolist()
    settings, since = rig().fresh(state_of=streamed()), time.time()
    with serving(freshrank("serve"), settings) as (url, _):
        seconds, responses = delays(url, users, _RATE)
    check(settings, responses, since)
    measured = seconds[_RATE * _WARM_UP_SECONDS :]
    return load.percentiles("http", measured, f"round trip at {_RATE:,} requests/s; simulated")


def _capacity(command: list[str], count: int) -> tuple[float, float]:
    """Answers a second, and the server's CPU microseconds for each."""
    users = np.resize(askers(), count).tolist()
    settings, since = rig().fresh(state_of=streamed()), time.time()
    with serving(command, settings) as (url, server):
        saturate(url, users[: count // 10])
        before = sum(server.cpu_times()[:2])
        rate, responses = saturate(url, users)
        cpu = sum(server.cpu_times()[:2]) - before
    check(settings, responses, since)
    return rate, cpu / count * 1e6


def throughput() -> list[Result]:
    rate, cpu = _capacity(freshrank("serve"), _REQUESTS)
    plain, command = (None, None), [sys.executable, "-m", "benchmarks.plain_http"]
    if shared.with_baseline:
        plain = _capacity(command, _PLAIN_REQUESTS)
    note = f"500 candidates, one process, {_CONNECTIONS} connections; simulated"
    return [
        Result("http-throughput", rate, "requests/s", plain[0], note),
        Result("http-cpu", cpu, "µs/request", plain[1], note),
    ]
