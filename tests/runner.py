"""Runs the real command in a subprocess."""

import json
import os
import subprocess
import sys
import uuid

import msgspec

from freshrank.cli.stack import local_stack

_DOWNLOAD_VARIABLES = {"FRESHRANK_CACHE", "FRESHRANK_MAVEN_MIRROR", "FRESHRANK_CONDA_MIRROR"}


class Cli:
    """`freshrank` with `settings`, which a test may replace. On exit it ends what it started."""

    def __init__(self, settings, cwd):
        self.settings = settings
        self.cwd = cwd
        self._children = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for child in self._children:
            child.kill()
            child.wait()
        local_stack(self.settings).down()

    def __call__(self, *args, check=True, env=None, timeout=300):
        """Runs to the end, and returns the CompletedProcess."""
        child = self.start(*args, env=env, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        stdout, stderr = child.communicate(timeout=timeout)
        assert not (check and child.returncode), f"{args} failed:\n{stdout}\n{stderr}"
        return subprocess.CompletedProcess(args, child.returncode, stdout, stderr)

    def json(self, *args, **how):
        """Runs with --json, and returns the records."""
        return [json.loads(line) for line in self(*args, "--json", **how).stdout.splitlines()]

    def start(self, *args, env=None, **popen):
        """Starts in the background, and returns the Popen."""
        command = [sys.executable, "-P", "-m", "freshrank.cli", *map(str, args)]
        environment = self.environment() | (env or {})
        child = subprocess.Popen(command, env=environment, cwd=self.cwd, text=True, **popen)
        self._children.append(child)
        return child

    def environment(self):
        """This process's variables, with `settings` in place of any that they set."""
        home = self.settings.home_path
        file = home.with_name(f"{home.name}-{uuid.uuid4().hex[:8]}.toml")
        file.write_bytes(msgspec.toml.encode(_without_none(msgspec.to_builtins(self.settings))))
        return inherited_environment() | {"FRESHRANK_CONFIG": str(file)}


def inherited_environment():
    """This process's variables, without any that set a setting."""
    return {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("FRESHRANK_") or name in _DOWNLOAD_VARIABLES
    }


def _without_none(table):
    if not isinstance(table, dict):
        return table
    return {name: _without_none(value) for name, value in table.items() if value is not None}
