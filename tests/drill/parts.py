"""The product's long-running commands, each looked after as a process supervisor would."""

import sys
import time
from contextlib import contextmanager, suppress

import msgspec
import psutil

from tests.drill.waiting import wait_for


class Part:
    def __init__(self, stack, name, settings, *args):
        self.name, self.settings, self._args = name, settings, args
        self._processes, self._config = stack.processes, stack.home / f"{name}.toml"
        self._log, self._heard = stack.processes.log(name), 0
        self.child = self.started = None

    def start(self, *flags):
        tables = msgspec.to_builtins(self.settings)
        own = {name: tables[name] for name in ("home", "kafka", "redis", "spark", "stream")}
        self._config.write_bytes(msgspec.toml.encode(own))
        command = [sys.executable, "-P", "-m", "freshrank.cli", *self._args, *flags]
        self.child = self._processes.spawn(self.name, [*command, f"--config={self._config}"])
        self._heard, self.started = 0, time.time()
        return self

    def stop(self):
        self._processes.stop(self.name)
        self.child.wait()

    def crash(self):
        """Kills the one process, and leaves its children to notice."""
        self.child.kill()
        self.child.wait()

    @property
    def runs(self):
        return self.child.poll() is None

    def await_exit(self):
        wait_for(f"{self.name} to exit", lambda: not self.runs)
        return self.child.returncode

    def listen(self):
        """From now on, `said` and `await_words` pass over what is in the log already."""
        self._heard = self._log.stat().st_size

    def said(self):
        return self._log.read_bytes()[self._heard :].decode(errors="replace")

    def await_words(self, *words):
        """The first line of the log that has any of the words."""

        def line():
            return next((it for it in self.said().splitlines() if any(w in it for w in words)), "")

        return wait_for(f"{self.name} to say {' or '.join(words)}", line)

    def family(self):
        return family(self.child.pid)


def family(pid):
    """A process and its descendants, parents first."""
    with suppress(psutil.NoSuchProcess):
        parent = psutil.Process(pid)
        return [parent, *parent.children(recursive=True)]
    return []


def running(processes, word):
    """Those of the processes that have the word in their command line."""
    found = []
    for process in processes:
        with suppress(psutil.Error):
            if word in " ".join(process.cmdline()):
                found.append(process)
    return found


def python_workers(processes):
    """Spark forks them from a daemon that has the same command line."""
    alike = running(processes, "-m freshrank.stores.spark_daemon")
    pids, workers = {process.pid for process in alike}, []
    for process in alike:
        with suppress(psutil.Error):
            workers += [process] if process.ppid() in pids else []
    return workers


@contextmanager
def paused(processes):
    try:
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.suspend()
        yield
    finally:
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.resume()
