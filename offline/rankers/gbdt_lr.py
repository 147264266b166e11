"""Trees find the crosses that the regression lacks, and their leaves become further terms of it."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from freshrank.core.arrays import Ints
from freshrank.core.rerankers.factors import PACE, SILENT, Machine
from freshrank.core.rerankers.trees import tree_inputs
from freshrank.offline.rankers.boosting import as_reranker, tune
from freshrank.offline.rankers.machines import fit_machine
from freshrank.offline.rankers.task import Task, Trained

_RATE = 0.0005  # boosting leaves the weights near their best, and a row has hundreds of them


def train(task: Task) -> Trained:
    booster, _, report = tune(task, adds=True)
    nodes = [list(_leaves(tree["tree_structure"])) for tree in booster.dump_model()["tree_info"]]
    leaves = [(tree, leaf) for tree, own in enumerate(nodes) for leaf in range(len(own))]
    starts = np.cumsum([0, *map(len, nodes[:-1])]).astype(np.int32)

    def encode(fields: Ints) -> Ints:
        reached = booster.predict(tree_inputs(task.vocabulary, fields), pred_leaf=True)
        return np.asarray(reached, np.int32).reshape(len(fields), -1) + starts

    # A machine without vectors is a logistic regression.
    weights = np.array([booster.get_leaf_output(*leaf) for leaf in leaves], np.float32)
    no_vectors, silent = np.empty((len(leaves), 0), np.float32), np.full(len(leaves), SILENT)
    paces, rows = np.ones(len(leaves), PACE), [count for own in nodes for _, count in sorted(own)]
    paces["rate"], paces["l2"] = _RATE, task.settings.l2 / np.maximum(rows, 1)
    first = Machine(weights, no_vectors, silent.astype(np.int32), 1)
    best, score, fitted = fit_machine(task, first, paces, encode)
    # With each weight as its leaf's value, LightGBM's own sum is the regression's.
    for leaf, weight in zip(leaves, best.weights.tolist(), strict=True):
        booster.set_leaf_output(*leaf, weight)
    return Trained(as_reranker(task, booster, adds=True), score, report | fitted)


def _leaves(node: dict[str, Any]) -> Iterator[tuple[int, int]]:
    """The number of each leaf under a node, and its training rows."""
    if "left_child" in node:
        yield from _leaves(node["left_child"])
        yield from _leaves(node["right_child"])
    else:
        yield node.get("leaf_index", 0), node.get("leaf_count", 0)
