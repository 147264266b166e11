"""A share of the whole dataset, from `simulate` to answers, through the real commands.

Each step leaves its figures in a file, and is skipped while that file is there. The folder keeps
Kafka's and Redis's data too. Delete it to start again, or to get the disk back.
"""

from collections.abc import Callable, Iterator

import msgspec
import numpy as np

from benchmarks import rig as shared
from benchmarks.answers import check_form
from benchmarks.result import Result
from benchmarks.rig import freshrank, kept_folder
from benchmarks.serve import answer_backlog, usual_requests
from benchmarks.stream import run_stream, stored_counts
from benchmarks.usage import watching
from freshrank.cli.stack import local_stack, temporary_services
from freshrank.producers.simulator.parameters import FULL_USERS, Manifest
from freshrank.schemas.errors import UserError
from freshrank.schemas.settings import Settings
from freshrank.stores.home import write_atomically
from freshrank.stores.progress import progress, stderr
from freshrank.stores.redis_client import connect
from freshrank.stores.tables import ingest_file

_REQUESTS = 100_000


class _Run:
    def __init__(self, percent: str) -> None:
        self._name = f"full-size-{percent}"
        self._users = round(FULL_USERS * float(percent) / 100)
        self._folder = kept_folder() / self._name
        self._data = self._folder / "data"
        self._log = self._data / "behavior_log.parquet"
        self.settings = Settings(home=str(self._folder / "home"))

    def step(self, work: Callable[[], list[Result] | None]) -> list[Result]:
        name, file = f"{self._name}-{work.__name__}", self._folder / f"{work.__name__}.json"
        if not file.exists():
            begun = file.with_suffix(".begun")
            if begun.exists() and work != self.serve:  # only what was left would be timed
                raise UserError(f"{name} was cut short. Delete {self._folder}, and start again.")
            self._folder.mkdir(parents=True, exist_ok=True)
            begun.touch()
            servers = local_stack(self.settings).pids().values()
            with watching(self._folder, servers) as usage:
                more = work() or []
            rows = Manifest.read(self._data).rows
            note = f"{rows['behavior_log']:,} events, {rows['raw_sample']:,} impressions; simulated"
            results = [
                Result(f"{name}-time", usage.seconds, "s", note=note),
                Result(f"{name}-memory", usage.memory / 1e9, "GB", note="peak, without servers"),
                Result(f"{name}-disk", usage.disk / 1e9, "GB", note="peak, with earlier steps'"),
            ]
            write_atomically(file, msgspec.json.encode(results + more))
        return msgspec.json.decode(file.read_bytes(), type=list[Result])

    def simulate(self) -> None:
        options = ["--users", self._users, "--format", "parquet"]
        shared.run(freshrank("simulate", self._data, *options), self.settings)

    def train(self) -> None:
        shared.run(freshrank("train", self._data), self.settings)

    def replay(self) -> None:
        shared.run(freshrank("replay", self._log), self.settings)

    def stream(self) -> None:
        run_stream(self.settings)

    def serve(self) -> list[Result]:
        """Every user's count is checked first."""
        counts = self._checked_counts()
        with connect(self.settings) as client:
            used = client.info("memory")["used_memory"]
        askers = np.random.default_rng(0).choice(len(counts), _REQUESTS, p=counts / counts.sum())
        requests = usual_requests(_REQUESTS, askers.tolist())
        rate, responses = answer_backlog(shared.with_new_topics(self.settings), requests)
        check_form(responses)
        users = np.count_nonzero(counts)
        note = f"{users:,} users, {used / users:,.0f} bytes each; every count equals the log's"
        return [
            Result(f"{self._name}-redis", used / 1e9, "GB", note=note),
            Result(f"{self._name}-serve-throughput", rate, "requests/s"),
        ]

    def _checked_counts(self) -> np.ndarray:
        """By user. Simulated users are numbered from 1, so a part of the log at a time will do."""
        log = ingest_file(str(self._log), self.settings)
        assert log.rows + log.rejected == Manifest.read(self._data).rows["behavior_log"]
        counts = np.zeros(self._users + 1, np.int64)
        with progress("Counting each user's events", log.rows) as advance:
            for part in log.scan(["user"]):
                np.add.at(counts, part["user"].to_numpy(), 1)
                advance(len(part))
        wrong = np.flatnonzero(stored_counts(self.settings, np.arange(len(counts))) != counts)
        assert not len(wrong), f"{len(wrong):,} users' counts differ, such as those of {wrong[:5]}"
        return counts


def _steps(it: _Run) -> Iterator[Result]:
    yield from it.step(it.simulate)
    yield from it.step(it.train)
    with temporary_services(it.settings) as ready:
        it.settings = ready()
        yield from it.step(it.replay)
        yield from it.step(it.stream)
        run_stream(it.settings)  # it has work only if an earlier run's Redis was killed
        yield from it.step(it.serve)


def run(percent: str) -> Iterator[Result]:
    for result in _steps(_Run(percent)):
        stderr.print(f"{result.name}: {result.value:,.2f} {result.unit}")
        yield result
