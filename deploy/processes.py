"""The processes of one home: each is a file under run/, so any later command can find it."""

import os
import signal
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec
import psutil

from freshrank.stores.home import home_folder, write_atomically

_GRACE_SECONDS = 20


class Entry(msgspec.Struct, frozen=True):
    name: str
    pid: int
    born: float  # tells the process from a later one with the same pid
    owned: bool  # whether `down` ends it
    address: str = ""
    format: int = 1

    def process(self) -> psutil.Process | None:
        with suppress(psutil.Error):
            process = psutil.Process(self.pid)
            if abs(_birth(process) - self.born) < 0.005 and _alive(process):
                return process
        return None


class Processes:
    def __init__(self, home: Path) -> None:
        self.home = home

    def running(self) -> list[Entry]:
        entries = []
        for file in sorted((self.home / "run").glob("*.json")):
            with suppress(FileNotFoundError):
                entry = msgspec.json.decode(file.read_bytes(), type=Entry)
                if entry.process():
                    entries.append(entry)
                else:
                    file.unlink()
        return entries

    def log(self, name: str) -> Path:
        return home_folder(self.home, "logs") / f"{name}.log"

    def spawn(
        self,
        name: str,
        command: Sequence[str | Path],
        env: Mapping[str, str] | None = None,
        cwd: Path | None = None,
    ) -> subprocess.Popen[bytes]:
        """Starts a process that `stop` and `down` end, with its output in logs/NAME.log.

        It has a session of its own, so the terminal's Ctrl-C reaches only the caller.
        """
        log = self.log(name)
        if log.exists():
            log.replace(log.with_suffix(".previous.log"))
        with log.open("ab") as output:
            child = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env={**os.environ, **(env or {})},
                cwd=cwd,
                start_new_session=True,
            )
        try:
            self._record(name, child.pid, owned=True)
        except BaseException:
            child.kill()
            raise
        return child

    @contextmanager
    def announce(self, name: str, address: str) -> Iterator[None]:
        """Shows an address in `status` while the block runs. `down` spares this process."""
        file = self._record(name, os.getpid(), owned=False, address=address)
        try:
            yield
        finally:
            file.unlink(missing_ok=True)

    def stop(self, *names: str, force: bool = False) -> None:
        """Ends the named processes and their descendants; with `force`, as `kill -9` does."""
        entries = [entry for entry in self.running() if entry.owned and entry.name in names]
        parents = [process for entry in entries if (process := entry.process())]
        family = list(parents)
        for parent in parents:
            with suppress(psutil.NoSuchProcess):
                family += parent.children(recursive=True)
        try:
            if not force:
                _signal(parents, signal.SIGTERM)
                _signal(parents, signal.SIGCONT)
                _wait(parents)
        finally:  # a second Ctrl-C cuts the grace short, and still leaves nothing behind
            _signal(family, signal.SIGKILL)
            _wait(family)

    def _record(self, name: str, pid: int, owned: bool, address: str = "") -> Path:
        file = home_folder(self.home, "run") / f"{name}.{pid}.json"
        entry = Entry(name, pid, _birth(psutil.Process(pid)), owned, address)
        write_atomically(file, msgspec.json.encode(entry))
        return file


def _birth(process: psutil.Process) -> float:
    # Linux derives the start from the boot time, which moves whenever the clock is set.
    return process.create_time() - (psutil.boot_time() if psutil.LINUX else 0)


def _alive(process: psutil.Process) -> bool:
    try:
        # A zombie keeps its ports and file locks until its last thread has gone.
        ended = process.status() == psutil.STATUS_ZOMBIE and process.num_threads() <= 1
        return not ended and process.is_running()
    except psutil.NoSuchProcess:
        return False


def _signal(processes: list[psutil.Process], number: signal.Signals) -> None:
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)


def _wait(processes: list[psutil.Process]) -> None:
    deadline = time.monotonic() + _GRACE_SECONDS
    while any(map(_alive, processes)) and time.monotonic() < deadline:
        time.sleep(0.02)
