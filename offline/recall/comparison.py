"""Trains each collaborative source on one split, and tests them alike, beside two yardsticks."""

import time
import timeit
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from pyspark.sql import SparkSession
from threadpoolctl import threadpool_limits

from freshrank.core.catalog import Catalog
from freshrank.core.rules import rules_from
from freshrank.offline.catalog import AXES
from freshrank.offline.recall import baselines
from freshrank.offline.recall.holdout import Holdout, Panel, open_panel, ratio
from freshrank.offline.recall.learning import SAMPLE_USERS
from freshrank.offline.recall.periods import Periods, plan_periods
from freshrank.offline.recall.rival import task_at, tuned_als
from freshrank.offline.recall.snapshots import Snapshot, take_snapshots
from freshrank.offline.recall.tuning import learn_source, testable, tune
from freshrank.offline.recall.weighing import Lists, weigh_all
from freshrank.offline.stopwatch import stopwatch
from freshrank.offline.survey import Survey
from freshrank.offline.users import by_user
from freshrank.schemas.settings import Settings
from freshrank.stores.progress import progress
from freshrank.stores.tables import Table

_RIVAL = "implicit-als"
_TIMINGS = 7


class _Entry(NamedTuple):
    method: str
    lists: Lists
    facts: dict[str, Any]


def _costs(seconds: float, size: int, serve: Callable[[], object], users: int) -> dict[str, Any]:
    with threadpool_limits(1):
        quickest = min(timeit.repeat(serve, timer=time.thread_time, repeat=_TIMINGS, number=1))
    micros = round(1e6 * quickest / users, 1)
    return {"train_seconds": round(seconds, 1), "bytes": size, "serve_microseconds": micros}


def _blends(
    panel: Panel,
    axis: int,
    test: Holdout,
    snapshots: list[Snapshot],
    period: int,
    names: Sequence[str],
    settings: Settings,
) -> Iterator[_Entry]:
    """What would be served with no source, with each of them, and with all."""
    index, rules, learnt, seconds = panel.indexes[axis], panel.rules, {}, {}
    snapshots[-1].scores.matrix()  # fetched once for all, so that the first is not charged for it
    for name in names:
        with progress(f"Training {name} by {AXES[axis]}"), stopwatch() as took:
            learnt[name] = learn_source(name, snapshots, settings)
        seconds[name] = took["cpu_seconds"]
    choices = {"none": [], **{name: [name] for name in names}, "blend": list(names)}
    for method, chosen in choices.items():
        with stopwatch() as took:
            taste = tune(
                snapshots, {n: learnt[n] for n in chosen}, axis, index, period, rules
            ).taste
        costs = _costs(
            took["cpu_seconds"] + sum(seconds[name] for name in chosen),
            sum(getattr(part, "nbytes", 0) for part in taste),
            partial(weigh_all, panel.states, test.users, axis, index, taste, rules),
            len(test.users),
        )
        yield _Entry(method, panel.served(axis, taste, test), {"sources": chosen, **costs})


def _rival(
    panel: Panel, axis: int, test: Holdout, periods: Periods, split: int, seed: int
) -> _Entry:
    with progress(f"Tuning implicit's ALS by {AXES[axis]}"), stopwatch() as took:
        choice = tuned_als(panel, axis, periods, seed)
        factors = task_at(panel, axis, split, test).fit(choice, seed)
    size = factors.keys.nbytes + factors.keys[0].nbytes * factors.everyone
    serve = partial(baselines.best_rows, factors.users, factors.rows, factors.keys)
    costs = _costs(took["cpu_seconds"], size, serve, len(test.users))
    return _Entry(_RIVAL, factors.lists(test), {"tuned": choice._asdict(), **costs})


def compare_recall(
    spark: SparkSession,
    log: Table,
    before: Survey,
    catalog: Catalog,
    settings: Settings,
    period: tuple[int, int],
    names: Sequence[str],
) -> list[dict[str, Any]]:
    """Rows by axis and method. The survey and the catalog must be of what precedes the period."""
    indexes, rules = [axis.lookup for axis in catalog.axes], rules_from(settings)
    periods = plan_periods(before, settings.recall.periods, period[0])
    sample_limit, rows = before.sample_limit(SAMPLE_USERS), []
    with (
        by_user(spark, log, None, period[0]) as users,
        take_snapshots(spark, users, indexes, periods, sample_limit, rules) as by_axis,
        open_panel(spark, log, indexes, period, sample_limit, rules) as panel,
        threadpool_limits(1, "blas"),
    ):
        for axis, snapshots in enumerate(by_axis):
            test, holders = panel.holdout(axis, *period), panel.holders[axis]
            if not len(test.users) or not snapshots[-1].scores.pairs:
                continue
            rival = _rival(panel, axis, test, periods, period[0], settings.train.seed)
            ours = _blends(panel, axis, test, testable(snapshots), periods.length, names, settings)
            popular = _Entry("popular", baselines.popular(test.held, holders), {})
            for method, lists, facts in (*ours, rival, popular):
                lift = ratio(test.new_recalls(lists), test.new_recalls(rival.lists))
                row = {"kind": "recall", "axis": AXES[axis], "method": method}
                row |= test.metrics(lists, int((holders > 0).sum()))
                rows.append(row | {"users": len(test.users), "new_lift": lift} | facts)
    return rows
