"""The `implicit` library's ALS as its own users would run it, tuned for keys new to the user.

It sees every user's whole history, and chooses among all keys.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_matrix

from freshrank.core.arrays import Floats, Longs
from freshrank.offline.recall.baselines import factor_lists, reference_scores
from freshrank.offline.recall.holdout import Holdout, Panel
from freshrank.offline.recall.periods import Periods
from freshrank.offline.recall.scores import Block
from freshrank.offline.recall.sources.als import fit_locally
from freshrank.offline.recall.weighing import Lists
from freshrank.schemas.settings.training import AlsSettings

# Tried a line at a time, each with the best values so far of the other settings.
_CHOICES: tuple[list[dict[str, Any]], ...] = (
    [{"rank": each} for each in (4, 8, 16, 32, 64)],
    [{"regularization": each} for each in (1.0, 5.0, 20.0, 40.0, 100.0)],
    [{"confidence": each} for each in (0.5, 1.0, 2.0, 5.0, 15.0)],
    [{"confidence": each, "graded": False} for each in (2.0, 3.5, 7.0)],
)


class Choice(NamedTuple):
    rank: int = 32
    regularization: float = 20.0
    confidence: float = 2.0
    graded: bool = True


class Factors(NamedTuple):
    users: Floats  # those of the holdout
    rows: Longs
    keys: Floats  # by those rows
    everyone: int  # how many users have factors

    def lists(self, test: Holdout) -> Lists:
        return factor_lists(self.users, self.rows, self.keys, test.held)


class Task(NamedTuple):
    """Everyone's scores at a cut, and the period that follows it."""

    scores: csr_matrix
    places: Longs  # of the holdout's users in the scores
    test: Holdout

    def fit(self, choice: Choice, seed: int) -> Factors:
        rows = np.flatnonzero(self.scores.getnnz(axis=0))
        als = AlsSettings(
            rank=choice.rank, regularization=choice.regularization, confidence=choice.confidence
        )
        model = fit_locally(self.scores[:, rows], als, seed, graded=choice.graded)
        users = model.user_factors
        return Factors(users[self.places], rows, model.item_factors, len(users))


def task_at(panel: Panel, axis: int, cut: int, test: Holdout) -> Task:
    index, rules = panel.indexes[axis], panel.rules
    blocks = panel.everyone.map(
        lambda own: Block(own.users, reference_scores(own, axis, index, cut, rules))
    )
    everyone = Block.join(*blocks.collect())
    active = everyone.matrix.getnnz(axis=1) > 0
    places = np.searchsorted(everyone.users[active], panel.histories.users[test.users])
    return Task(everyone.matrix[active] / np.float32(rules.unit), places, test)


def tuned_als(panel: Panel, axis: int, periods: Periods, seed: int) -> Choice:
    """The settings with the best recall of new keys in the periods that validate the blend."""
    tests = {cut: panel.holdout(axis, cut, cut + periods.length) for cut in periods.starts}
    tasks = [task_at(panel, axis, cut, test) for cut, test in tests.items() if len(test.users)]
    best = Choice()
    found = {best: _total_recall(tasks, best, seed)}
    for changes in _CHOICES:
        for choice in (best._replace(**change) for change in changes):
            if choice not in found:
                found[choice] = _total_recall(tasks, choice, seed)
        best = max(found, key=found.__getitem__)
    return best


def _total_recall(tasks: Sequence[Task], choice: Choice, seed: int) -> float:
    recalls = (task.test.new_recalls(task.fit(choice, seed).lists(task.test)) for task in tasks)
    return float(sum(each.sum() for each in recalls))
