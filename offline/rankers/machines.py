"""Trains factorization machines on what the regression leaves unexplained."""

from collections.abc import Callable, Iterator

import numpy as np

from freshrank.core.arrays import Ints, Records
from freshrank.core.rerankers.factors import (
    PACE,
    SILENT,
    Machine,
    descend,
    machine_logits,
    machine_of,
    new_room,
)
from freshrank.core.rerankers.vocabulary import RARE
from freshrank.core.reranking import Rerank, Reranker
from freshrank.offline.rankers.task import Report, Task, Trained, stop_early

_RATE, _FIRST_SPREAD = 0.1, 0.03
_WEIGHT_RATE, _WEIGHT_L2 = 0.02, 1000.0  # the regression has learnt most of what a weight could
_PENALTY_TIMES = (1, 4, 16, 64)
_STRETCHES, _MOST_STRETCH_ROWS = 16, 1 << 16


def train_machine(task: Task, groups: Ints, size: int) -> Trained:
    """`groups` is by field, and `size` the length of one vector.

    The noise that pairs can fit grows with the log, so the penalty rises for as long as that helps.
    """
    first, *stronger = (task.settings.l2 * times for times in _PENALTY_TIMES)
    best = _train(task, groups, size, first)
    for l2 in stronger:
        other = _train(task, groups, size, l2)
        if other.report["validation"]["log_loss"] >= best.report["validation"]["log_loss"]:
            break
        best = other
    return best


def _train(task: Task, groups: Ints, size: int, l2: float) -> Trained:
    vocabulary, settings = task.vocabulary, task.settings
    # Each field's commonest value is its baseline: pairs with it would only repeat the weights.
    is_rare = vocabulary.values == RARE
    silent = np.roll(is_rare, 1) & ~is_rare | (task.counts == 0)
    by_code = np.full(len(vocabulary), SILENT, np.int32)
    by_code[~silent] = np.unique(groups[vocabulary.fields[~silent]], return_inverse=True)[1]
    shape = (len(vocabulary), size * max(by_code.max() + 1, 1))
    vectors = np.random.default_rng(task.seed).normal(0, _FIRST_SPREAD, shape).astype(np.float32)
    arrays: dict[str, Records] = {"keys": vocabulary.keys, "groups": by_code, "vectors": vectors}
    arrays["weights"] = np.zeros(len(vectors), np.float32)
    paces, rows = np.ones(len(vectors), PACE), np.maximum(task.counts, 1)
    paces["rate"], paces["l2"] = _WEIGHT_RATE, _WEIGHT_L2 / rows
    paces["vector_rate"], paces["vector_l2"] = settings.rate or _RATE, l2 / rows
    paces["vector_squares"] = 0.1
    best, score, report = fit_machine(task, machine_of(arrays), paces, vocabulary.codes)
    arrays |= {"weights": best.weights, "vectors": best.vectors}
    return Trained(Reranker(settings.name, "factors", arrays), score, report | {"l2": l2})


def fit_machine(
    task: Task, machine: Machine, paces: Records, encode: Callable[[Ints], Ints]
) -> tuple[Machine, Rerank, Report]:
    """An epoch gives the mean of the machine over its stretches, which cancels the steps' noise."""
    stretch, room = min(-(-task.size // _STRETCHES), _MOST_STRETCH_ROWS), new_room(machine)

    def epochs(random: np.random.Generator) -> Iterator[Machine]:
        while True:
            weights, vectors, seen = machine.weights.copy(), machine.vectors.copy(), 0
            for rows, clicked in task.training.batches(stretch, random):
                descend(machine, encode(rows.fields), rows.logits, clicked, paces, room)
                seen += len(clicked)
                weights += (machine.weights - weights) * (len(clicked) / seen)
                vectors += (machine.vectors - vectors) * (len(clicked) / seen)
            yield machine._replace(weights=weights, vectors=vectors)

    def scorer(model: Machine) -> Rerank:
        return lambda rows: rows.logits + machine_logits(model, encode(rows.fields))

    best, report = stop_early(task, epochs, scorer)
    return best, scorer(best), report
