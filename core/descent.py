"""Gradient steps for logistic regression whose rows are lists of weight indices.

The loss is the sum of the rows' log losses, plus L1 and L2 penalties. Each row bears a share of
the penalty of the weights that it uses, so a step touches those weights alone.
"""

import math
from typing import NamedTuple

import numpy as np

from freshrank.core.arrays import Floats, Ints, Longs, Records, as_single, sigmoid
from freshrank.core.jit import inner_kernel, lean_kernel

# `squares` sums past squared gradients. `l1` and `l2` are one row's share of the penalties.
CELL = np.dtype([("weight", "<f4"), ("squares", "<f4"), ("l1", "<f4"), ("l2", "<f4")])
# What the rows of an unfinished batch have added up for one weight.
PENDING = np.dtype([("gradient", "<f8"), ("rows", "<f8")])


class Pace(NamedTuple):
    rate: float
    adaptive: bool  # AdaGrad: a weight's rate falls with the gradients that it has had


@inner_kernel
def _step(cell: Records, gradient: float, rows: float, pace: Pace) -> None:
    cell["squares"] += gradient * gradient
    rate = as_single(pace.rate)
    inertia = math.sqrt(as_single(1) + cell["squares"]) if pace.adaptive else rows
    # A step of rate / inertia, and then the penalties' proximal step, which cannot overshoot.
    moved, spent = cell["weight"] * inertia - rate * gradient, rate * rows
    kept = max(abs(moved) - spent * cell["l1"], as_single(0))
    cell["weight"] = math.copysign(kept, moved) / (inertia + spent * cell["l2"])


@inner_kernel
def _error(cells: Records, indices: Ints, clicked: bool) -> float:
    logit = as_single(0)
    for i in range(len(indices)):
        logit += cells[np.uint32(indices[i])]["weight"]
    return as_single(sigmoid(np.float64(logit)) - clicked)


@lean_kernel
def step_each(cells: Records, indices: Ints, clicked: Records, pace: Pace) -> None:
    """Stochastic descent: a step for each row, in the order given."""
    for row in range(len(indices)):
        own = indices[row]
        error = _error(cells, own, clicked[row])
        for i in range(len(own)):
            _step(cells[np.uint32(own[i])], error, as_single(1), pace)


@lean_kernel
def add_gradients(cells: Records, indices: Ints, clicked: Records, pending: Records) -> None:
    for row in range(len(indices)):
        error = _error(cells, indices[row], clicked[row])
        for index in indices[row]:
            pending[index]["gradient"] += error
            pending[index]["rows"] += 1


@lean_kernel
def apply_gradients(cells: Records, indices: Ints, pending: Records, pace: Pace) -> None:
    """One step for each of the listed weights that has a gradient pending."""
    for index in indices:
        due = pending[index]
        if due["rows"]:
            _step(cells[index], as_single(due["gradient"]), as_single(due["rows"]), pace)
            due["gradient"] = due["rows"] = 0


@lean_kernel
def step_batches(
    cells: Records, indices: Ints, clicked: Records, size: int, pending: Records, pace: Pace
) -> None:
    """Mini-batch descent: a step for every `size` rows."""
    for start in range(0, len(indices), size):
        batch = indices[start : start + size]
        add_gradients(cells, batch, clicked[start : start + size], pending)
        for row in range(len(batch)):
            apply_gradients(cells, batch[row], pending, pace)


@lean_kernel
def renumber(indices: Ints, numbers: Ints, firsts: Longs, uses: Ints, start: int, end: int) -> None:
    """Numbers a flat stretch of indices in order of first use, so that their cells lie together.

    `numbers` is by old index, and 0 until it has one. `firsts` and `uses` are by number: where it
    first stands, and how often. Number 0 is not given out, and `firsts[0]` counts those that are.
    """
    for at in range(start, end):
        index = np.uint32(indices[at])
        if not numbers[index]:
            firsts[0] += 1
            numbers[index], firsts[firsts[0]] = firsts[0], at
        uses[np.uint32(numbers[index])] += 1
        indices[at] = numbers[index] - 1


@lean_kernel
def _sum_rows(weights: Floats, indices: Ints, logits: Floats) -> None:
    for row in range(len(indices)):
        logit = as_single(0)
        for i in range(indices.shape[1]):
            logit += weights[np.uint32(indices[row, i])]
        logits[row] = logit


def row_logits(weights: Floats, indices: Ints) -> Floats:
    logits = np.empty(len(indices), np.float32)
    _sum_rows(np.require(weights, np.float32, ["C", "W"]), indices, logits)
    return logits


# Online, a weight is `start + change`: kept apart, the smallest steps are not rounded away.
LIVE_CELL = np.dtype([("start", "<f4"), ("change", "<f4"), ("squares", "<f4")])
# A lesson is an impression, a click on an impression that was an earlier lesson, or both at once.
# It keeps the logits that the live and the starting weights gave the impression, or else NaN.
LESSON = np.dtype([("shown", "u1"), ("clicked", "u1"), ("live", "<f4"), ("start", "<f4")])
# After two totals come running sums, in which old examples fade.
SCORE = np.dtype(
    [
        ("examples", "<i8"),
        ("clicks", "<i8"),
        ("recent_examples", "<f8"),
        ("recent_clicks", "<f8"),
        ("live_loss", "<f8"),
        ("start_loss", "<f8"),
        ("variance", "<f8"),  # of the difference between the two losses
        ("shift", "<f8"),  # what calibrates the starting weights, if they were never trained
    ]
)
_FADINGS = 8  # within one half-life of the squares
_MOST_RISE = 0.5


class LivePace(NamedTuple):
    rate: float
    priors: Floats  # by term: the squares that a weight is taken to have had at the start
    memory: int  # the half-life of the squares, in examples
    fading: float  # what is left of the running sums after one more example
    calibrates: bool


@inner_kernel
def _judge(score: Records, lesson: Records, pace: LivePace) -> None:
    """The log loss is log(1 + exp(logit)) for any impression, less the logit if it is clicked."""
    live, start = np.float64(lesson["live"]), np.float64(lesson["start"])
    error = -np.float64(lesson["clicked"])
    if lesson["shown"]:
        chance, kept = sigmoid(start), pace.fading
        score["examples"] += 1
        score["recent_examples"] = kept * score["recent_examples"] + 1
        score["recent_clicks"] *= kept
        score["live_loss"] = kept * score["live_loss"] + np.logaddexp(0.0, live)
        score["start_loss"] = kept * score["start_loss"] + np.logaddexp(0.0, start)
        spread = chance * (1 - chance) * (live - start) ** 2
        score["variance"] = kept * kept * score["variance"] + spread
        error += chance
    if lesson["clicked"]:
        score["clicks"] += 1
        score["recent_clicks"] += 1
        score["live_loss"] -= live
        score["start_loss"] -= start
    if pace.calibrates:
        score["shift"] -= 2 * error / (5 + score["recent_clicks"])


@lean_kernel
def step_live(
    cells: Records, indices: Ints, lessons: Records, pace: LivePace, scores: Records
) -> None:
    """Tests each lesson and then learns it, at a rate of 1 / squares: AdaGrad for a curved loss.

    The gradient is the predicted rate less the label, so a click that comes later adds just -1.
    `squares` sums the gradient's expected square. Its real square is larger for a click, which
    would shorten the steps of clicks alone, and so bias the rate.
    """
    score = scores[0]
    for row in range(len(indices)):
        own, lesson, start, change = indices[row], lessons[row], 0.0, 0.0
        for i in range(len(own)):
            start += cells[np.uint32(own[i])]["start"]
            change += cells[np.uint32(own[i])]["change"]
        if np.isnan(lesson["live"]):
            lesson["live"], lesson["start"] = start + change, start + score["shift"]
        _judge(score, lesson, pace)
        chance = sigmoid(start + change) * lesson["shown"]
        # Late clicks push up whatever the logit is, so a burst of them would overshoot.
        if start + change > lesson["live"] + _MOST_RISE:
            continue
        step = pace.rate * (lesson["clicked"] - chance)
        for i in range(len(own)):
            cell = cells[np.uint32(own[i])]
            cell["squares"] += chance * (1 - chance)
            cell["change"] += step / (pace.priors[i] + cell["squares"])
        if lesson["shown"] and score["examples"] % (pace.memory // _FADINGS) == 0:
            for cell in cells:
                cell["squares"] *= 0.5 ** (1 / _FADINGS)
