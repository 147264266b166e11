"""Prometheus's own checker."""

import shutil
import subprocess

from tests.debian import unpacked

_SOURCES = ("download promtool", "download prometheus")  # later releases package the tool alone


def promtool(*arguments, cwd=None, text=None):
    program = shutil.which("promtool") or unpacked("promtool", *_SOURCES) / "usr/bin/promtool"
    command = [program, *arguments]
    done = subprocess.run(command, cwd=cwd, input=text, capture_output=True, text=True)
    assert not done.returncode, done.stdout + done.stderr
