"""Requests over HTTP: how soon one worker answers them."""

import select
import socket
import time
from collections import deque
from collections.abc import Sequence
from contextlib import ExitStack
from urllib.parse import urlsplit

import httptools
import numpy as np

from benchmarks import load
from benchmarks.result import Result
from benchmarks.rig import freshrank, rig, running
from benchmarks.serve import askers, checked
from benchmarks.stream import streamed
from freshrank.cli.stack import local_stack
from freshrank.stores.progress import progress

_RATE, _WARM_UP_SECONDS, _SECONDS, _CONNECTIONS = 1000, 10, 20, 64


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


def delays(url: str, users: Sequence[int], rate: float) -> list[float]:
    """By request, from when it is due until its answer is read, however late it was sent."""
    place = urlsplit(url)
    form = (
        f"GET /v1/recommend?user=%d&n=10&slot=430548_1007 HTTP/1.1\r\nHost: {place.netloc}\r\n\r\n"
    )
    requests = [(form % user).encode() for user in users]
    heard: dict[int, tuple[float, bytes]] = {}
    with ExitStack() as links:
        idle = deque(
            _Connection(links.enter_context(socket.create_connection((place.hostname, place.port))))
            for _ in range(_CONNECTIONS)
        )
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
    for number, user in enumerate(users):
        assert checked(heard[number][1]).user == user
    return [heard[number][0] - start - number / rate for number in range(len(users))]


def round_trip() -> list[Result]:
    settings = rig().fresh(state_of=streamed())
    users = np.resize(askers(), _RATE * (_WARM_UP_SECONDS + _SECONDS)).tolist()
    with running(freshrank("serve"), settings) as worker, progress("Measuring HTTP round trips"):
        while not (url := local_stack(settings).addresses().get("http")):
            assert worker.poll() is None
            time.sleep(0.1)
        measured = delays(url, users, _RATE)[_RATE * _WARM_UP_SECONDS :]
    return load.percentiles("http", measured, f"round trip at {_RATE:,} requests/s; simulated")
