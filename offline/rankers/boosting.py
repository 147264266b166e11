"""Grows trees with LightGBM, and tunes their shape on the validation rows."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import lightgbm
import numpy as np

from freshrank.core.arrays import Floats, Records
from freshrank.core.features import FIELDS
from freshrank.core.rerankers.trees import tree_inputs
from freshrank.core.rerankers.vocabulary import NOMINAL
from freshrank.core.reranking import Reranker
from freshrank.offline.rankers.rows import Rows
from freshrank.offline.rankers.task import Report, Task

_RATE, _PATIENCE = 0.05, 30
_LEAVES = (4, 8, 16, 32, 64, 128, 256)
_IDS = ("category", "brand", "ad", "campaign", "advertiser")
_PARAMETERS = {
    "objective": "binary",
    "min_data_in_leaf": 100,
    "lambda_l2": 30.0,
    "cat_smooth": 100.0,
    "cat_l2": 100.0,
    "feature_fraction": 0.7,
    "deterministic": True,
    "force_col_wise": True,
    "verbosity": -1,
}


class Shape(NamedTuple):
    leaves: int
    ids: bool  # whether trees may split on the fields of _IDS, on which they overfit soonest


class _File(lightgbm.Sequence):
    """Lets LightGBM bin one file's rows, without holding them."""

    batch_size = 1 << 15

    def __init__(self, size: int, inputs: Any, number: int) -> None:
        self._size, self._inputs, self._number = size, inputs, number

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, rows: Any) -> Records:
        return self._inputs(self._number)[rows].astype(np.float64)


def binned(
    task: Task, rows: Rows, adds: bool, like: lightgbm.Dataset | None = None
) -> lightgbm.Dataset:
    """With `adds`, the trees start from the regression's logits."""

    @lru_cache(1)
    def inputs(number: int) -> Floats:
        return tree_inputs(task.vocabulary, rows.read(rows.files[number]).rows.fields)

    labels, logits = zip(
        *((batch.clicked, batch.rows.logits) for batch in map(rows.read, rows.files)), strict=True
    )
    return lightgbm.Dataset(
        [_File(len(own), inputs, number) for number, own in enumerate(labels) if len(own)],
        np.concatenate(labels),
        reference=like,
        init_score=np.concatenate(logits) if adds else None,
        feature_name=list(FIELDS),
        categorical_feature=np.flatnonzero(NOMINAL).tolist(),
        params={"verbosity": -1, "seed": task.seed, "feature_pre_filter": False},
    )


def grow(
    task: Task,
    shape: Shape,
    rounds: int,
    rows: lightgbm.Dataset,
    validation: Sequence[lightgbm.Dataset] = (),
) -> lightgbm.Booster:
    """Stops early if it has validation rows, and then keeps only the trees up to the best."""
    allowed = [i for i, name in enumerate(FIELDS) if shape.ids or name not in _IDS]
    parameters = _PARAMETERS | {
        "num_leaves": shape.leaves,
        "interaction_constraints": [allowed],
        "learning_rate": task.settings.rate or _RATE,
        "early_stopping_round": _PATIENCE if validation else 0,
        "seed": task.seed,
    }
    return lightgbm.train(
        parameters, rows, rounds, list(validation), callbacks=[lambda _: task.advance(1)]
    )


def tune(task: Task, adds: bool) -> tuple[lightgbm.Booster, Shape, Report]:
    """Tries the ids in and out, and then halves or doubles the leaves for as long as that helps."""
    training = binned(task, task.training, adds)
    validation = binned(task, task.validation, adds, training)
    grown: dict[Shape, lightgbm.Booster] = {}

    def loss(shape: Shape) -> float:
        if shape not in grown:
            grown[shape] = grow(task, shape, task.settings.trees, training, [validation])
        return float(grown[shape].best_score["valid_0"]["binary_logloss"])

    best = min((Shape(_LEAVES[1], ids) for ids in (False, True)), key=loss)
    while True:
        place = _LEAVES.index(best.leaves)
        near = [best._replace(leaves=leaves) for leaves in _LEAVES[max(place - 1, 0) : place + 2]]
        if (better := min(best, *near, key=loss)) == best:
            break
        best = better
    tried = [
        {**shape._asdict(), "trees": booster.num_trees(), "log_loss": loss(shape)}
        for shape, booster in grown.items()
    ]
    return grown[best], best, {**best._asdict(), "trees": grown[best].num_trees(), "tried": tried}


def as_reranker(task: Task, booster: lightgbm.Booster, adds: bool) -> Reranker:
    arrays = {"keys": task.vocabulary.keys, "adds": np.array([adds])}
    return Reranker(task.settings.name, "trees", arrays, booster.model_to_string().encode())
