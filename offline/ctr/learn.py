"""From the logs to a click model, its ads' counts and a report."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from pyspark.sql import SparkSession
from scipy.special import expit, logit

from freshrank.core.arrays import Floats, Ints
from freshrank.core.catalog import Catalog
from freshrank.core.linear import Linear, new_linear, refresh_ad_logits
from freshrank.core.profiles import Profiles
from freshrank.core.reranking import Reranker
from freshrank.core.rules import rules_from
from freshrank.offline.ctr.counts import count_clicks
from freshrank.offline.ctr.examples import World, write_examples
from freshrank.offline.ctr.explain import explain
from freshrank.offline.ctr.forest import fill_by_forest
from freshrank.offline.ctr.shards import Reading, runner_for
from freshrank.offline.ctr.terms import TERMS
from freshrank.offline.ctr.trainer import Fit, fit
from freshrank.offline.rankers import reads_recent
from freshrank.offline.scratch import scratch_folder
from freshrank.offline.stopwatch import stopwatch
from freshrank.offline.users import FOREVER, ByUser, by_user
from freshrank.schemas.errors import UserError
from freshrank.schemas.settings import Settings
from freshrank.schemas.settings.ranker import RankerName
from freshrank.stores.progress import progress
from freshrank.stores.tables import Dataset

_LEAST_BITS, _MOST_BITS = 18, 22


@dataclass(frozen=True)
class Clicks:
    """With no impressions to learn from, the weights and the report are empty."""

    linear: Linear
    catalog: Catalog  # with its ads' counts and logits
    profiles: Profiles  # to serve with: filled, if the settings ask for that
    quality: Floats  # each ad's click rate, all else being equal
    segment_ads: Ints
    report: dict[str, Any] = field(default_factory=dict)
    baselines: dict[str, Linear] = field(default_factory=dict)
    rerankers: Sequence[Reranker] = ()  # each has an entry in the report's `rankers`


def blank_model(name: str, rows: int, overall_ctr: float) -> Linear:
    """A named model with room enough that few of its weights share a place."""
    bits = min(max((16 * rows).bit_length(), _LEAST_BITS), _MOST_BITS)
    return new_linear(TERMS[name], np.zeros(1 << bits, np.float32), overall_ctr)


def learn_clicks(
    spark: SparkSession,
    dataset: Dataset,
    catalog: Catalog,
    profiles: Profiles,
    settings: Settings,
    until: int | None,
    compare: bool = False,
    rankers: Sequence[RankerName] = (),
    users: ByUser | None = None,
) -> Clicks:
    """Learns from the rows strictly before `until`.

    `compare` also fits the textbook model, and tries both ways with missing profile values.
    `rankers` are learnt from the same examples. `users` are those rows, if they are shuffled yet.
    """
    others = [name for name in rankers if name != "lr"]
    end, ctr, seed = FOREVER if until is None else until, settings.ctr, settings.train.seed
    counts = None
    if dataset.impressions:
        with progress("Counting clicks"):
            counts = count_clicks(spark, dataset.impressions, catalog.lookup, profiles, end)
    start = counts.timeline.start_of_last(ctr.validation_share) if counts else None
    if others and start is None:
        raise UserError(
            f"The ranker {others[0]} needs an impression log that spans some minutes, and "
            "`ctr.validation_share` above 0, to tell when to stop. Supply those, or use `lr`."
        )
    if counts is None or not counts.timeline.shown[-1]:
        nothing = new_linear([], np.zeros(0, np.float32), 0.0)
        quality = np.zeros(len(catalog.cards), np.float32)
        return Clicks(nothing, catalog, profiles, quality, catalog.segment_ads)
    timeline = counts.timeline
    filled: dict[str, Profiles | None] = {"own": None}
    if ctr.missing == "forest" or (compare and dataset.profiles):
        with progress("Filling missing profile values"):
            filled["forest"] = fill_by_forest(profiles, seed)

    with scratch_folder(settings) as uri:
        logs = by_user(spark, dataset.behaviors, dataset.impressions, end)
        with (
            nullcontext(users) if users else logs as shuffled,
            progress("Replaying the logs up to each impression"),
        ):
            recent = any(map(reads_recent, others))
            world = World(catalog, profiles, rules_from(settings), timeline, recent)
            examples = write_examples(shuffled, world, uri)

        def train(name: str, missing: str) -> Fit:
            blank = blank_model(name, examples.rows, timeline.final_rate())
            split = FOREVER if start is None else start
            reading = Reading(blank.terms, len(blank.weights), split, filled[missing])
            how = " on filled profiles" if missing == "forest" else ""
            with (
                progress(f"Fitting the {name} click model{how}") as advance,
                scratch_folder(settings) as shards,
            ):
                return fit(runner_for(spark, examples, reading, shards), blank, ctr, seed, advance)

        with stopwatch() as took:
            chosen, baselines = train(ctr.model, ctr.missing), {}
        fits = {way: chosen if way == ctr.missing else train(ctr.model, way) for way in filled}
        if compare:
            textbook = chosen if ctr.model == "textbook" else train("textbook", ctr.missing)
            baselines["textbook"] = textbook.linear
        learnt = []
        if others and start is not None:
            from freshrank.offline.rankers.rows import Rows  # these two import this package
            from freshrank.offline.rankers.training import train_rankers

            files = [file for _, file in sorted(examples.files.items())]
            rows = Rows(files, 0, start, chosen.early, filled[ctr.missing])
            learnt = list(train_rankers(others, rows, chosen.linear, settings))

    catalog = catalog._replace(cards=catalog.cards.copy(), details=catalog.details.copy())
    catalog.details["shown"], catalog.details["clicked"] = counts.shown, counts.clicked
    refresh_ad_logits(catalog, chosen.linear)
    quality = expit(catalog.cards["logit"] + logit(chosen.linear.overall_ctr)).astype(np.float32)
    period = {"start": start, "end": min(end, timeline.end())}
    report = {
        "model": ctr.model,
        "rows": examples.rows,
        "clicks": int(timeline.clicked[-1]),
        "until": period["end"],
        **took,
        "validation": chosen.validation and period | chosen.validation,
        "rankers": [each.report for each in learnt],
        "loss_curve": chosen.curve,
        **explain(chosen, dataset, catalog),
    }
    if len(fits) > 1 and chosen.validation:
        report["missing_values"] = {missing: each.validation for missing, each in fits.items()}
    served = filled[ctr.missing] or profiles
    models = baselines, [each.reranker for each in learnt]
    return Clicks(chosen.linear, catalog, served, quality, counts.segment_ads, report, *models)
