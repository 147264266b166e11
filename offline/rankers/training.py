"""Trains any ranker by its name, checks it against what will serve it, and calibrates it."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from importlib import import_module
from statistics import median
from typing import NamedTuple

import msgspec
import numpy as np
from scipy.special import expit

from freshrank.core.linear import Linear
from freshrank.core.reranking import SHORTLIST, Rerank, Reranker, Shortlist, open_reranker
from freshrank.offline.ctr.tally import latest_shift
from freshrank.offline.rankers import reads_recent
from freshrank.offline.rankers.census import take_census
from freshrank.offline.rankers.rows import Rows
from freshrank.offline.rankers.task import Report, Task, Trained
from freshrank.offline.stopwatch import stopwatch
from freshrank.offline.users import FOREVER
from freshrank.schemas.errors import UserError
from freshrank.schemas.settings import Settings
from freshrank.schemas.settings.ranker import RankerName
from freshrank.stores.progress import progress

_CHECKED_ROWS, _AGREEMENT = 4096, 1e-5
_TIMED_REQUESTS = 51


class Learnt(NamedTuple):
    reranker: Reranker
    report: Report


def train_rankers(
    names: Sequence[RankerName], training: Rows, served: Linear, settings: Settings
) -> Iterator[Learnt]:
    """The rows after `training` are for validation. `served` is the final regression."""
    with progress("Counting the fields' values"):
        vocabulary, counts = take_census(training)
    for name in names:
        train = import_module(f"{__package__}.{name.replace('-', '_')}").train
        own = msgspec.structs.replace(settings.ranker, name=name)
        early = replace(training, recent=reads_recent(name))
        late = replace(early, start=early.end, end=FOREVER)
        with progress(f"Fitting {name}") as advance, stopwatch() as took:
            trained = train(
                Task(early, late, vocabulary, counts, own, settings.train.seed, advance)
            )
            score = open_reranker(trained.reranker)
            sample = next(late.batches(_CHECKED_ROWS)).rows
            _check(trained, score, sample)
            before, latest = (replace(rows, linear=served) for rows in (early, late))
            shift = latest_shift(latest.tally(score), partial(before.tally, score))
        reranker = replace(trained.reranker, shift=shift)
        size = len(reranker.program) + sum(array.nbytes for array in reranker.arrays.values())
        costs = {**took, "bytes": size, "serve_microseconds": _serving_cost(score, sample)}
        yield Learnt(reranker, {"name": name, **trained.report, **costs})


def _check(trained: Trained, score: Rerank, rows: Shortlist) -> None:
    gap = np.abs(expit(score(rows)) - expit(trained.score(rows))).max()
    if not gap <= _AGREEMENT:
        raise UserError(
            f"As served, {trained.reranker.name} differs by {gap:.1e} from the model that was "
            "trained, so it is not kept. Lower `ranker.rate`, and install the versions of "
            "constraints.txt."
        )


def _serving_cost(score: Rerank, sample: Shortlist) -> int:
    """The CPU microseconds that one request adds, when it comes alone."""
    seconds, random = [], np.random.default_rng(0)
    for _ in range(_TIMED_REQUESTS):
        rows, first = random.integers(len(sample.logits), size=SHORTLIST), sample.recent[:1]
        one = Shortlist(
            sample.fields[rows], np.zeros_like(rows, np.int32), sample.logits[rows], first
        )
        started = time.thread_time()
        score(one)
        seconds.append(time.thread_time() - started)
    return round(median(seconds) * 1e6)
