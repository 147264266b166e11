"""LightGBM's trees alone, on the same fields as the regression."""

from dataclasses import replace

from freshrank.core.rerankers.trees import tree_scorer
from freshrank.offline.rankers.boosting import as_reranker, binned, grow, tune
from freshrank.offline.rankers.task import Task, Trained


def train(task: Task) -> Trained:
    tuned, shape, report = tune(task, adds=False)
    report["validation"] = task.validate(tree_scorer(tuned, task.vocabulary, adds=False))
    # The other rankers learn from the validation rows through the regression, so these must too.
    everything = binned(task, replace(task.training, end=task.validation.end), adds=False)
    booster = grow(task, shape, tuned.num_trees(), everything)
    score = tree_scorer(booster, task.vocabulary, adds=False)
    return Trained(as_reranker(task, booster, adds=False), score, report)
