import subprocess
import sys

import msgspec
import psutil

from freshrank.cli.stack import local_stack
from freshrank.deploy.processes import Entry
from tests.deploy.waiting import ended, until

SLEEP = [sys.executable, "-c", "import time; time.sleep(60)"]


def test_down_ends_the_children_of_a_killed_command_and_theirs(bare_cli):
    script = f"""
import os, pathlib
from freshrank.deploy.processes import Processes
Processes(pathlib.Path({bare_cli.settings.home!r})).spawn("child", ["sh", "-c", "sleep 60 & wait"])
os.kill(os.getpid(), 9)"""
    subprocess.run([sys.executable, "-P", "-c", script], check=False)
    child = psutil.Process(local_stack(bare_cli.settings).pids()["child"])
    [grandchild] = until(child.children)

    assert bare_cli.json("down") == [{"stopped": ["child"]}]
    assert ended(child)
    assert ended(grandchild)


def test_down_spares_a_stranger_that_has_a_recorded_pid(bare_cli):
    stack = local_stack(bare_cli.settings)
    stranger = stack.processes.spawn("kafka", SLEEP)
    try:
        [file] = (stack.home / "run").glob("*.json")
        entry = msgspec.json.decode(file.read_bytes(), type=Entry)
        file.write_bytes(msgspec.json.encode(msgspec.structs.replace(entry, born=entry.born - 1)))
        assert bare_cli.json("down") == [{"stopped": []}]
        assert stranger.poll() is None
    finally:
        stranger.kill()
        stranger.wait()


def test_status_shows_an_announced_address_while_it_lasts(bare_cli):
    with local_stack(bare_cli.settings).processes.announce("http", "http://127.0.0.1:8080"):
        assert bare_cli.json("down") == [{"stopped": []}]
        assert bare_cli.json("status")[0]["http"] == "http://127.0.0.1:8080"
    assert "http" not in bare_cli.json("status")[0]
