"""Simulated users answer what the real stack serves, through the real topics.

Each system gets its own topics, state, job and worker, and then the same visits. Halfway, every
user's tastes change. docs/performance.md describes the systems.
"""

import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from msgspec.structs import replace

from benchmarks.result import Result
from benchmarks.rig import freshrank, running
from freshrank.cli.stack import temporary_services, with_spark
from freshrank.core.arrays import DAY, HOUR
from freshrank.core.intervals import GROUPS, estimate, leave_one_out
from freshrank.offline.train import train_on
from freshrank.producers.replay import replay
from freshrank.producers.simulator import BEHAVIORS, END, SLOTS, World, simulate
from freshrank.schemas.messages import Event, Feedback, Request
from freshrank.schemas.settings import Settings
from freshrank.schemas.settings.data import DataSettings
from freshrank.schemas.settings.training import ModelSettings
from freshrank.serving.client import Client
from freshrank.stores.health import HealthProbe
from freshrank.stores.progress import progress
from freshrank.stores.settings_file import load_settings
from freshrank.stores.spark import spark_session
from freshrank.stores.tables import Dataset, ingest

_USERS, _DAYS, _VISITS_PER_ROUND, _ADS_PER_PAGE, _SECONDS_TO_PAGE = 10_000, 6, 1200, 4, 30
_ROUND = 3 * HOUR
_ROUNDS = _DAYS * DAY // _ROUND
_PLOT = Path("closed-loop.svg")
_OFFLINE = ("learn.enabled=false", "select.explore_share=0")
_TEXTBOOK = ("interest.rule=reference", "ctr.model=textbook")
_NO_FATIGUE = ("fatigue.unclicked=0", "fatigue.ad_cap=0")


class System(NamedTuple):
    name: str
    settings: tuple[str, ...]
    asks: str = "live"  # or "nightly", for everyone at midnight; or "anonymous"


_SYSTEMS = (
    System("popularity", _OFFLINE, asks="anonymous"),
    System("textbook", (*_OFFLINE, *_TEXTBOOK, *_NO_FATIGUE)),
    System("nightly", (*_OFFLINE, *_NO_FATIGUE), asks="nightly"),
    System("live", _OFFLINE),
    System("online", ()),
)


class Outcome(NamedTuple):
    sums: np.ndarray  # impressions and clicks, by group of users
    expected: np.ndarray  # by round, the mean true chance of a click on what was shown


class _Shop:
    """The application: it reports what its visitors do, and shows them what it is given."""

    def __init__(self, system: System, world: World, client: Client, probe: HealthProbe) -> None:
        self._system, self._world, self._client, self._probe = system, world, client, probe
        self._rng = np.random.default_rng(0)
        self._tonight: np.ndarray

    def run(self) -> Outcome:
        outcome = Outcome(np.zeros((GROUPS, 2)), np.zeros(_ROUNDS))
        everyone, activity = np.arange(_USERS) + 1, self._world.population.events
        for round_ in range(_ROUNDS):
            start = END + round_ * _ROUND
            if round_ == _ROUNDS // 2:
                self._world.shift_tastes(everyone, self._rng)
            if self._system.asks == "nightly" and (start - END) % DAY == 0:
                self._tonight = self._ask(f"night-{round_}", everyone, np.full(_USERS, start))
            users = self._rng.choice(everyone, _VISITS_PER_ROUND, False, activity / activity.sum())
            times = self._browse(users, start) + _SECONDS_TO_PAGE
            nightly = self._system.asks == "nightly"
            ads = self._tonight[users - 1] if nightly else self._ask(round_, users, times)
            chances = self._world.click_probability(users[:, None], ads, 0, times[:, None])
            clicked = (self._rng.random(ads.size) < chances).reshape(ads.shape)
            self._report(round_, users, times, ads, clicked)
            outcome.expected[round_] = chances.mean()
            np.add.at(outcome.sums[:, 0], users % GROUPS, _ADS_PER_PAGE)
            np.add.at(outcome.sums[:, 1], users % GROUPS, clicked.sum(axis=1))
        return outcome

    def _browse(self, users: np.ndarray, start: int) -> np.ndarray:
        """Sends a session for each user, and gives when each ended."""
        starts = start + self._rng.integers(_ROUND, size=len(users))
        visit = self._world.browse(users, starts, self._rng)
        self._client.track_many(
            Event(user, BEHAVIORS[behavior], at, category, brand or None)
            for user, at, behavior, category, brand in zip(*map(list, visit), strict=True)
        )
        ends = np.zeros(_USERS + 1, np.int64)
        np.maximum.at(ends, visit.user, visit.time)
        return ends[users]

    def _ask(self, round_: object, users: np.ndarray, times: np.ndarray) -> np.ndarray:
        # Simulated time runs thousands of times faster than the stream's delay allows for.
        while self._probe.read().lag != 0:
            time.sleep(0.05)
        anonymous = self._system.asks == "anonymous"
        answers = self._client.recommend_many(
            Request(f"{round_}-{user}", None if anonymous else user, SLOTS[0], _ADS_PER_PAGE, at)
            for user, at in zip(users.tolist(), times.tolist(), strict=True)
        )
        assert not any(it.error or it.fallback == "state-unavailable" for it in answers)
        return np.array([[item.ad for item in answer.items] for answer in answers])

    def _report(self, round_: int, *pages: np.ndarray) -> None:
        self._client.feedback_many(
            Feedback(f"{round_}-{user}", user, ad, kind, at, SLOTS[0])
            for user, at, ads, clicks in zip(*(column.tolist() for column in pages), strict=True)
            for ad, clicked in zip(ads, clicks, strict=True)
            for kind in ("impression", "click")[: 1 + clicked]
        )


def _settings_of(system: System, shared: Settings) -> Settings:
    own = load_settings(Path(os.devnull), system.settings)
    return replace(
        own,
        home=shared.home,
        data=shared.data,
        spark=shared.spark,
        kafka=replace(shared.kafka, topic_prefix=f"loop-{os.getpid()}-{system.name}"),
        redis=replace(shared.redis, key_prefix=f"loop-{os.getpid()}-{system.name}"),
        models=ModelSettings(dir=f"{shared.home}/models-{own.ctr.model}"),
    )


@contextmanager
def _deployed(system: System, settings: Settings, dataset: Dataset) -> Iterator[None]:
    """The stack, with the history in it that the model was trained on."""
    for log in () if system.asks == "anonymous" else (dataset.behaviors, dataset.impressions):
        replay(log, settings)
    flags = [f"--set={it}" for it in (*system.settings, "archive.every_minutes=0")]
    with (
        running(freshrank("stream", *flags), settings),
        running(freshrank("serve", *flags), settings),
    ):
        yield


def _plot(outcomes: dict[str, Outcome]) -> None:
    figure = Figure((7.5, 3.8), layout="constrained")
    axes, days = figure.subplots(), (np.arange(_ROUNDS) + 0.5) * _ROUND / DAY
    for name, outcome in reversed(outcomes.items()):
        axes.plot(days, 100 * outcome.expected, label=name)
    axes.axvline(_DAYS / 2, color="grey", linestyle=":")
    axes.set(xlabel="Day (tastes change at the dotted line)", ylabel="Expected click rate (%)")
    axes.set(title="Closed loop, on simulated users", xlim=(0, _DAYS), ylim=0)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside right center", frameon=False)
    figure.savefig(_PLOT, metadata={"Date": None, "Creator": None})


def _results(outcomes: dict[str, Outcome]) -> Iterator[Result]:
    left = {name: leave_one_out(it.sums) for name, it in outcomes.items()}
    rates = {name: 100 * sums[:, 1] / sums[:, 0] for name, sums in left.items()}
    for before, name in zip([None, *rates], rates, strict=False):
        rate, halves = estimate(rates[name]), 100 * outcomes[name].expected.reshape(2, -1)
        note = f"95% interval {rate.low:.2f} to {rate.high:.2f}"
        if before:
            step = estimate(rates[name] / rates[before])
            note += f"; {step.value:.3f} ({step.low:.3f} to {step.high:.3f}) times {before}"
        note += "; expected {:.2f}, then {:.2f}; simulated".format(*halves.mean(axis=1))
        baseline = float(rates["textbook"][0])
        yield Result(f"closed-loop-{name}", rate.value, "% clicked", baseline, note)


def run() -> list[Result]:
    outcomes = {}
    with tempfile.TemporaryDirectory(prefix="freshrank-loop-") as home:
        data = Path(home, "data")
        simulate(data, users=_USERS, format="parquet")
        local = with_spark(Settings(home=home, data=DataSettings(work_dir=f"{home}/work")), True)
        dataset = ingest(str(data), local)
        with temporary_services(local) as services:
            deployments = {it: _settings_of(it, services()) for it in _SYSTEMS}
            with spark_session(local, "train"):
                for settings in {it.models: it for it in deployments.values()}.values():
                    train_on(dataset, settings)
            for system, settings in deployments.items():
                with (
                    _deployed(system, settings, dataset),
                    Client(settings.kafka, timeout=120) as client,
                    closing(HealthProbe(settings)) as probe,
                    progress(f"Simulating {_DAYS} days of {system.name}"),
                ):
                    outcomes[system.name] = _Shop(system, World.load(data), client, probe).run()
    _plot(outcomes)
    return list(_results(outcomes))
