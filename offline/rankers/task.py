"""What every ranker is given and gives back, and the early stopping that they share."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np

from freshrank.core.arrays import Longs
from freshrank.core.rerankers.vocabulary import Vocabulary
from freshrank.core.reranking import Rerank, Reranker
from freshrank.offline.ctr.tally import calibrating_shift, metrics
from freshrank.offline.rankers.rows import Rows
from freshrank.schemas.settings.ranker import RankerSettings

State = TypeVar("State")
Report = dict[str, Any]
_TOLERANCE = 2e-5  # a smaller relative fall in the loss is no improvement


@dataclass(frozen=True)
class Task:
    """The rows' logits come from a regression that has not seen the validation rows."""

    training: Rows
    validation: Rows
    vocabulary: Vocabulary
    counts: Longs  # by code, its training rows
    settings: RankerSettings
    seed: int
    advance: Callable[[float], None]  # shows progress

    @property
    def size(self) -> int:
        """How many training rows there are."""
        return int(self.counts[self.vocabulary.fields == 0].sum())

    def validate(self, score: Rerank) -> Report:
        """The metrics of a model on the validation rows, as if it were calibrated."""
        tally = self.validation.tally(score)
        return metrics(tally, calibrating_shift(tally))


class Trained(NamedTuple):
    reranker: Reranker  # not yet calibrated
    score: Rerank  # the model as it was trained, which serving must agree with
    report: Report  # has `validation`, from before any of those rows were learnt


def stop_early(
    task: Task,
    epochs: Callable[[np.random.Generator], Iterator[State]],
    scorer: Callable[[State], Rerank],
) -> tuple[State, Report]:
    """The best of the models that `epochs` yields, which must not change once yielded."""
    least, curve, models = math.inf, [], epochs(np.random.default_rng(task.seed))
    for epoch, model in zip(range(1, task.settings.epochs + 1), models, strict=False):
        found = task.validate(scorer(model))
        curve.append({"epoch": epoch, "validation": found["log_loss"]})
        task.advance(1)
        if found["log_loss"] < least * (1 - _TOLERANCE):
            least, best, best_epoch, held_out = found["log_loss"], model, epoch, found
        elif epoch - best_epoch >= task.settings.patience:
            break
    return best, {"validation": held_out, "epochs": best_epoch, "loss_curve": curve}
