"""The local servers of one home: one Kafka and one Redis, or a small cluster with Spark."""

import time
from collections.abc import Sequence
from pathlib import Path

import msgspec
from filelock import FileLock

from freshrank.deploy.layout import Kind, Layout, Options, Server, new_layout
from freshrank.deploy.processes import Processes
from freshrank.deploy.servers import LAUNCHERS, form_redis_cluster, ready_line
from freshrank.schemas.errors import UserError
from freshrank.stores.home import home_folder, write_atomically

KINDS: tuple[Kind, ...] = ("kafka", "redis", "spark")
_START_SECONDS = 180


class Stack:
    def __init__(self, home: Path) -> None:
        self.home = home
        self.processes = Processes(home)
        self._file = home / "stack.json"

    def up(
        self, kinds: Sequence[Kind] = KINDS, cluster: bool = False, options: Options | None = None
    ) -> None:
        """Starts the servers that are not running, and waits until all of them serve."""
        started = self.start(kinds, cluster, options)
        try:
            self.wait(kinds)
        except BaseException:
            self.stop(*started)
            raise

    def start(
        self, kinds: Sequence[Kind] = KINDS, cluster: bool = False, options: Options | None = None
    ) -> list[str]:
        """Launches the servers that are not running, and returns their names without waiting.

        A home that once held a cluster stays one. `options` last until others are given.
        """
        with self._lock():
            layout = self.layout()
            if not (layout and (self.home / "servers").exists()):
                layout = new_layout(cluster)
            if cluster and not layout.cluster:
                raise UserError(
                    f"{self.home} holds the data of a single Kafka and Redis. "
                    "Set FRESHRANK_HOME to another folder for the cluster."
                )
            layout.options = options or layout.options
            running = self.pids()
            for kind in kinds:
                if not any(server.name in running for server in layout.of(kind)):
                    layout.move_from_taken_ports(kind)
            write_atomically(self._file, msgspec.json.encode(layout))
            stopped = [s for kind in kinds for s in layout.of(kind) if s.name not in running]
            names = [server.name for server in stopped]
            try:
                for server in stopped:  # each boots while the next one downloads
                    self._launch(server, layout)
            except BaseException:
                self.processes.stop(*names, force=True)
                raise
            return names

    def wait(self, kinds: Sequence[Kind] = KINDS) -> None:
        layout = self.layout()
        assert layout
        for server in layout.servers:
            if server.kind in kinds:
                self._await_line(server.name, ready_line(server))
        if layout.cluster and "redis" in kinds:
            with self._lock():
                if not (formed := self.home / "servers" / "redis-cluster-formed").exists():
                    form_redis_cluster(layout)
                    formed.touch()
            for server in layout.of("redis"):
                self._await_line(server.name, "Cluster state changed: ok")

    def stop(self, *names: str) -> None:
        """Ends the named processes in good order: clients first, so that they can finish."""
        servers = {server.name: server for server in self.servers()}
        self.processes.stop(*(name for name in names if name not in servers))
        # Brokers that stop together have nobody to hand their partitions to, and would only wait.
        brokers = [name for name in names if name in servers and servers[name].kind == "kafka"]
        if len(brokers) > 1:
            self.processes.stop(*brokers, force=True)
        self.processes.stop(*names)

    def down(self) -> list[str]:
        """Ends everything that this home started, and returns the names. The data stays."""
        names = list(self.pids())
        self.stop(*names)
        return names

    def kill(self, name: str) -> None:
        """Ends one server as a crash would."""
        self.processes.stop(self.server(name).name, force=True)

    def restart(self, name: str, wait: bool = True) -> None:
        """Starts one server on its old ports and data, killing it first if it runs."""
        layout, server = self._find(name)
        with self._lock():
            self.kill(name)
            self._launch(server, layout)
        if wait:
            self._await_line(name, ready_line(server))

    def layout(self) -> Layout | None:
        if not self._file.exists():
            return None
        return msgspec.json.decode(self._file.read_bytes(), type=Layout)

    def servers(self) -> list[Server]:
        """Every server of this home, whether it runs or not."""
        layout = self.layout()
        return layout.servers if layout else []

    def server(self, name: str) -> Server:
        return self._find(name)[1]

    def folder(self, name: str) -> Path:
        """Where a server keeps its configuration and data."""
        return home_folder(self.home, "servers", name)

    def pids(self) -> dict[str, int]:
        """The running processes that this home started, by name."""
        return {entry.name: entry.pid for entry in self.processes.running() if entry.owned}

    def addresses(self) -> dict[str, str]:
        """Where to reach what runs: `kafka`, `redis`, `spark`, and whatever is announced."""
        found = {entry.name: entry.address for entry in self.processes.running() if entry.address}
        servers, running = self.servers(), self.pids()
        for server in servers:
            if server.name in running and not server.name.startswith("spark-worker"):
                found.setdefault(server.kind, server.address)
        if "kafka" in found:  # a stopped broker may be back before a long job needs it
            found["kafka"] = ",".join(s.address for s in servers if s.kind == "kafka")
        return found

    def _lock(self) -> FileLock:
        return FileLock(home_folder(self.home, "run") / "stack.lock")

    def _find(self, name: str) -> tuple[Layout, Server]:
        if layout := self.layout():
            for server in layout.servers:
                if server.name == name:
                    return layout, server
        raise UserError(f"{self.home} has no server `{name}`. `freshrank status` lists them.")

    def _launch(self, server: Server, layout: Layout) -> None:
        folder = self.folder(server.name)
        launch = LAUNCHERS[server.kind](server, layout, folder)
        self.processes.spawn(server.name, launch.command, launch.env, folder)

    def _await_line(self, name: str, line: str) -> None:
        log = self.processes.log(name)
        deadline = time.monotonic() + _START_SECONDS
        while (alive := name in self.pids()) and time.monotonic() < deadline:
            if line.encode() in log.read_bytes():
                return
            time.sleep(0.05)
        problem = f"was not ready after {_START_SECONDS} s" if alive else "stopped while starting"
        ending = "\n".join(log.read_text(errors="replace").splitlines()[-15:])
        raise UserError(f"{name} {problem}. {log} ends:\n{ending}")
