"""The `implicit` library's ALS as its own users would run it, tuned for keys new to the user.

It sees every user's whole history, and chooses among all keys.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace
from scipy.sparse import csr_matrix

from freshrank.core.arrays import Floats, Longs
from freshrank.offline.recall.baselines import factor_lists, reference_scores
from freshrank.offline.recall.holdout import Holdout, Panel
from freshrank.offline.recall.periods import Periods
from freshrank.offline.recall.scores import Block
from freshrank.offline.recall.sources.als import fit_locally
from freshrank.offline.recall.weighing import Lists
from freshrank.schemas.settings.training import AlsSettings

# Tried one setting at a time, in this order, each with the best values so far of the others.
_CHOICES = (
    ("rank", (4, 8, 16, 32, 64)),
    ("regularization", (1.0, 5.0, 20.0, 40.0, 100.0)),
    ("confidence", (0.5, 1.0, 2.0, 5.0, 15.0)),
)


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

    def fit(self, als: AlsSettings, seed: int) -> Factors:
        rows = np.flatnonzero(self.scores.getnnz(axis=0))
        model = fit_locally(self.scores[:, rows], als, seed)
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


def tuned_als(panel: Panel, axis: int, periods: Periods, seed: int) -> AlsSettings:
    """The settings with the best recall of new keys in the periods that validate the blend."""
    tests = {cut: panel.holdout(axis, cut, cut + periods.length) for cut in periods.starts}
    tasks = [task_at(panel, axis, cut, test) for cut, test in tests.items() if len(test.users)]
    best = AlsSettings()
    found = {best: _total_recall(tasks, best, seed)}
    for name, values in _CHOICES:
        for als in (replace(best, **{name: value}) for value in values):
            if als not in found:
                found[als] = _total_recall(tasks, als, seed)
        best = max(found, key=found.__getitem__)
    return best


def _total_recall(tasks: Sequence[Task], als: AlsSettings, seed: int) -> float:
    recalls = (task.test.new_recalls(task.fit(als, seed).lists(task.test)) for task in tasks)
    return float(sum(each.sum() for each in recalls))
