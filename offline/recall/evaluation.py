"""Tests a model's order of categories and brands on a later period, beside the baselines."""

from operator import itemgetter
from typing import Any

import numpy as np
from pyspark.sql import SparkSession

from freshrank.core.arrays import Longs
from freshrank.core.model import Model
from freshrank.core.rules import rules_from
from freshrank.offline.catalog import AXES
from freshrank.offline.recall import baselines
from freshrank.offline.recall.holdout import mean, open_panel
from freshrank.offline.recall.learning import SAMPLE_USERS
from freshrank.offline.recall.next_event import EVENTS, FROZEN, LIVE, count_hits
from freshrank.offline.recall.weighing import TOP, Lists
from freshrank.offline.survey import survey
from freshrank.schemas.settings import Settings
from freshrank.stores.tables import Dataset


def _next_event(counts: Longs) -> dict[str, Any]:
    live, frozen = (counts[:, kind] / counts[:, EVENTS] for kind in (LIVE, FROZEN))
    return {
        "users": len(counts),
        "events": int(counts[:, EVENTS].sum()),
        "live": mean(live),
        "frozen": mean(frozen),
        "gain": mean(live - frozen, least=-1),
    }


def evaluate_recall(
    spark: SparkSession,
    dataset: Dataset,
    model: Model,
    settings: Settings,
    split: int,
    horizon: int,
) -> dict[str, dict[str, Any]]:
    """By axis, over users with events both before `split` and in the `horizon` seconds from it.

    The model must have been built until `split`. Many users are sampled.
    """
    log = dataset.behaviors
    if not log or not (before := survey(spark, log, split)).users:
        return {}
    indexes, rules = [axis.lookup for axis in model.catalog.axes], rules_from(settings)
    period, sample_limit, results = (split, split + horizon), before.sample_limit(SAMPLE_USERS), {}
    with open_panel(spark, log, indexes, period, sample_limit, rules) as panel:
        for axis, (index, taste) in enumerate(zip(indexes, model.tastes, strict=True)):
            test, holders = panel.holdout(axis, *period), panel.holders[axis]
            if not len(test.users):
                continue
            blocks, numbers = panel.scores.map(itemgetter(axis)), panel.numbers[test.users]
            popular = baselines.popular(test.held, holders)
            reference = baselines.reference_lists(test.held[:, : len(holders)], holders)
            methods = {
                "ours": panel.served(axis, taste, test),
                "textbook": baselines.textbook_lists(spark, blocks, numbers, test.held, settings),
                "popular": popular,
                "reference": Lists(reference, popular.new),
            }
            keys = int(np.count_nonzero(holders))
            hits = count_hits(panel.histories, split, axis, index, taste, rules)
            results[AXES[axis]] = {
                "users": len(test.users),
                "k": TOP,
                "methods": {name: test.metrics(lists, keys) for name, lists in methods.items()},
                "next_event": _next_event(hits[test.users]),
            }
    return results
