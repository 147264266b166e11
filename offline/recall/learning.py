"""Both tastes of a model."""

from typing import Any, NamedTuple

import numpy as np
from pyspark.sql import SparkSession
from threadpoolctl import threadpool_limits

from freshrank.core.arrays import HOUR, Floats, Ints, Longs
from freshrank.core.catalog import Catalog
from freshrank.core.lookup import build_index
from freshrank.core.rules import rules_from
from freshrank.core.taste import Taste, plain_taste
from freshrank.offline.catalog import AXES
from freshrank.offline.recall.histories import EVENT, arrange, fold_histories
from freshrank.offline.recall.periods import plan_periods
from freshrank.offline.recall.snapshots import take_snapshots
from freshrank.offline.recall.tuning import learn_source, testable, tune
from freshrank.offline.recall.weighing import weigh_all
from freshrank.offline.survey import Survey
from freshrank.offline.users import ByUser
from freshrank.schemas.settings import Settings

SAMPLE_USERS = 6000


class Recall(NamedTuple):
    tastes: tuple[Taste, Taste]
    sources: tuple[str, ...]
    holders: list[Floats]  # by axis and row: how many users are interested
    fans: list[tuple[Longs, Ints]]  # by axis: a user and a row for each interest of a sample
    report: dict[str, Any]  # by the name of each axis that the log has


def compile_kernels(settings: Settings) -> None:
    """Runs the kernels on no users, so that Spark's local workers find them compiled."""
    rules, nobody = rules_from(settings), np.zeros(0, np.int64)
    folded = fold_histories(arrange(np.zeros(0, EVENT)), [0], np.zeros(0, bool), rules)
    weigh_all(folded[0].states, nobody, 0, build_index(nobody), plain_taste(0), rules)


def learn_recall(
    spark: SparkSession,
    log: ByUser,
    survey: Survey | None,
    catalog: Catalog,
    settings: Settings,
    until: int | None,
) -> Recall:
    """An axis that no event before `until` names gets the plain taste."""
    indexes = [axis.lookup for axis in catalog.axes]
    tastes = [plain_taste(len(index.keys)) for index in indexes]
    holders = [np.zeros(len(index.keys), np.float32) for index in indexes]
    fans = [(np.zeros(0, np.int64), np.zeros(0, np.int32))] * len(AXES)
    sources: tuple[str, ...] = ()
    report = {}
    if survey and survey.users:
        periods = plan_periods(survey, settings.recall.periods, until)
        sample_limit, rules = survey.sample_limit(SAMPLE_USERS), rules_from(settings)
        with (
            take_snapshots(spark, log, indexes, periods, sample_limit, rules) as by_axis,
            # BLAS threads would fight those of ALS, and make sums depend on the number of cores.
            threadpool_limits(1, "blas"),
        ):
            for axis, snapshots in enumerate(by_axis):
                last = snapshots[-1]
                if last.scores.pairs:
                    tried = testable(snapshots)
                    names: list[str] = list(dict.fromkeys(settings.recall.sources))
                    learnt = {name: learn_source(name, tried, settings) for name in names}
                    tuned = tune(tried, learnt, axis, indexes[axis], periods.length, rules)
                    tastes[axis], sources = tuned.taste, tuned.sources
                    holders[axis] = last.scores.holders
                    fans[axis] = np.repeat(last.users, np.diff(last.held.indptr)), last.held.indices
                    report[AXES[axis]] = {
                        "periods": len(periods.starts),
                        "period_hours": periods.length / HOUR,
                        "end": periods.end,
                        **tuned.report,
                    }
    return Recall((tastes[0], tastes[1]), sources, holders, fans, report)
