"""The steps of a small run, and its results in a form that two runs can be compared in."""

import subprocess
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from freshrank.core import state
from freshrank.producers.replay import replay
from freshrank.schemas.settings import Settings
from freshrank.stores.checksums import SUMS, parse_sums
from freshrank.stores.files import locate
from freshrank.stores.models import ModelStore
from freshrank.stores.tables import ingest_file
from freshrank.streaming.job import stream
from tests.drill.verdict import read_states

SECONDS = 900  # for any one command
USERS = range(1, 21)


class Reference(NamedTuple):
    """The run on one machine, with local files and open servers."""

    data: Path
    settings: Settings
    events: int  # the log has a few more rows, whose times are impossible

    @property
    def log(self):
        return self.data / "behavior_log.csv"

    def with_model(self, settings):
        return replace(settings, models=replace(settings.models, dir=self.settings.models_uri))


def catch_up(settings):
    """Streams the backlog in this process, and gives the job's counts."""
    return stream(settings, lambda standing: None, until_caught_up=True).counts


def replay_and_catch_up(log, settings):
    replay(ingest_file(str(log), settings), settings)
    return catch_up(settings)


def states(settings):
    """Each user's bytes, without the write stamp and the model version's random name."""
    start = state.HEADER.fields["model"][1]
    found = read_states(settings).items()
    return {user: value[:start] + value[state.STAMP_BYTES.stop :] for user, value in found}


def model_sums(settings):
    """The checksum of each array and table of the live version."""
    version = ModelStore(settings).live_version()
    files, path = locate(f"{settings.models_uri}/{version}/{SUMS}")
    with files.open_input_stream(path) as file:
        sums = parse_sums(file.read())
    learnt = {name: it for name, it in sums.items() if not name.endswith((".json", ".html"))}
    assert learnt
    return learnt


@contextmanager
def running(cli, *args, **how):
    """A command in the background, stopped as a supervisor would stop it."""
    child = cli.start(*args, **how)
    try:
        yield child
    finally:
        child.terminate()
        child.wait(SECONDS)


def recommendations(cli, **how):
    """What `serve` answers for some users, through the topics."""
    with running(cli, "serve", "--json", stdout=subprocess.PIPE, **how) as server:
        assert server.stdout.readline(), "serve ended"
        answers = cli.json("recommend", *USERS, "--timeout", SECONDS)
    return [(answer["user"], answer["items"], answer.get("fallback")) for answer in answers]
