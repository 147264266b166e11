"""A way to Redis that a test can cut, so that the shared server itself stays up."""

import socket
import threading
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit


class Relay:
    def __init__(self, url):
        self._target = urlsplit(url)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._open, self._is_cut = [], False
        address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self.url = url.replace(self._target.netloc.rpartition("@")[2], address)
        threading.Thread(target=self._accept, daemon=True).start()

    @contextmanager
    def cut(self):
        self._is_cut = True
        while self._open:
            _hang_up(self._open.pop())
        try:
            yield
        finally:
            self._is_cut = False

    def close(self):
        with self.cut():
            _hang_up(self._listener)

    def _accept(self):
        with suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                if self._is_cut:
                    _hang_up(near)
                    continue
                far = socket.create_connection((self._target.hostname, self._target.port or 6379))
                self._open += [near, far]
                for pair in ((near, far), (far, near)):
                    threading.Thread(target=_pump, args=pair, daemon=True).start()


def _pump(source, sink):
    with suppress(OSError):
        while data := source.recv(65_536):
            sink.sendall(data)
    _hang_up(sink)


def _hang_up(end):
    with suppress(OSError):
        end.shutdown(socket.SHUT_RDWR)
    end.close()
