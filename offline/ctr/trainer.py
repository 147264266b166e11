"""Fits a model's weights: shards descend side by side, and the driver combines what they learn."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import logit

from freshrank.core.arrays import Longs, Records
from freshrank.core.descent import CELL, PENDING, Pace, apply_gradients
from freshrank.core.features import FIELDS
from freshrank.core.linear import Linear, weight_indices
from freshrank.offline.ctr.passes import Orders, census_of, run_pass
from freshrank.offline.ctr.penalty import FIRST_GUESS, refit_strengths
from freshrank.offline.ctr.shards import Census, Runner
from freshrank.offline.ctr.tally import (
    BINS,
    Tally,
    calibrating_shift,
    latest_shift,
    log_loss,
    metrics,
)
from freshrank.schemas.settings.ctr import CtrSettings

_TOLERANCE = 1e-4  # a smaller relative fall in the loss is no improvement
_ADAPTIVE_RATES = {"stochastic": 0.05, "mini-batch": 0.05, "batch": 0.02}
# The first rate, in units of the longest safe step, and the epochs that it takes to halve.
_DECAYING_RATES = {"stochastic": (0.01, 4), "mini-batch": (0.1, 1), "batch": (0.9, 50)}
_LEAST_VARIANCE = 0.05  # the loss is flat where clicks are rare, but one click is still a jolt
_ALIKE_TERMS = 6  # how many terms may be learning the same thing from the same rows


class Fit(NamedTuple):
    linear: Linear
    census: Census
    curve: list[dict[str, float | None]]
    validation: dict[str, float | None] | None  # before the validation rows were trained on
    epochs: int
    early: Linear  # as it was then


class Descent:
    """The weights that rows use, as the driver holds them between epochs."""

    def __init__(self, run: Runner, blank: Linear, settings: CtrSettings, seed: int) -> None:
        self._run, self._blank, self._settings, self._seed = run, blank, settings, seed % 2**64
        self.census = _census(run, len(blank.weights))
        index = weight_indices(blank, np.zeros((1, len(FIELDS)), np.int32))
        self._intercept = np.searchsorted(self.census.used, index[0, ~blank.terms.any(axis=1)][0])
        self._variance = blank.overall_ctr * (1 - blank.overall_ctr)  # of one label
        self.epoch = 0
        # A sweep replaces these two and never edits them, so a caller may keep an earlier pair.
        self.cells = np.zeros(len(self.census.used), CELL)
        self.cells["weight"][self._intercept] = logit(blank.overall_ctr)
        l2 = FIRST_GUESS if settings.l2 == "auto" else settings.l2
        self.strengths = np.full(len(blank.terms), l2)

    def sweep(self, everything: bool, learn: bool = True) -> tuple[Tally, Tally]:
        """One epoch. Gives the training and validation tallies of the weights that it began on."""
        settings, used = self._settings, self.census.used
        rows, pace = self.census.rows[int(everything)], self._pace()
        descent, cells = settings.descent if learn else None, self._penalised(rows, pace)
        seed = (self._seed, self.epoch)
        orders = Orders(used, cells, descent, settings.batch_rows, pace, seed, everything)
        training, validation = np.zeros((2, 2, BINS), np.int64)
        total = np.zeros(len(used), PENDING if descent == "batch" else CELL)
        shards = np.zeros(len(used), np.float32)
        for progress in self._run(run_pass, orders):
            training += progress.training
            validation += progress.validation
            np.add.at(shards, progress.places, np.float32(1))
            for name, changes in progress.changes.items():
                np.add.at(total[name], progress.places, changes)
        if descent == "batch":
            apply_gradients(cells, np.arange(len(used), dtype=np.int32), total, pace)
        elif descent:
            scale = np.maximum(1 / np.maximum(shards, 1), self._room(cells, rows, pace))
            for name in ("weight", "squares"):
                cells[name] += scale * total[name]
        if descent:
            self.cells, self.epoch = cells, self.epoch + 1
        # Batch descent leaves weights far short of their size for many epochs.
        if settings.l2 == "auto" and descent not in (None, "batch"):
            weights, curvatures = cells["weight"].astype(np.float64), rows * self._variance
            self.strengths = refit_strengths(self.strengths, self.census.terms, weights, curvatures)
        return training, validation

    def _pace(self) -> Pace:
        settings = self._settings
        if settings.schedule == "adaptive":
            return Pace(settings.rate or _ADAPTIVE_RATES[settings.descent], True)
        share, halving = _DECAYING_RATES[settings.descent]
        safe = 1 / (len(self._blank.terms) * max(self._variance, _LEAST_VARIANCE))
        return Pace((settings.rate or share * safe) / (1 + self.epoch / halving), False)

    def _penalised(self, rows: Longs, pace: Pace) -> Records:
        cells, l2 = self.cells.copy(), self.strengths[self.census.terms]
        l2[self._intercept] = 0
        cells["l1"], cells["l2"] = (each / np.maximum(rows, 1) for each in (self._settings.l1, l2))
        cells["l1"][self._intercept] = 0
        if self._settings.descent != "batch":
            # A rare weight would otherwise forget all but its last few rows: this holds its rate
            # under 2 / (l2 * epochs), at which it averages over all that it has seen.
            least = (pace.rate * l2 * (1 + self.epoch) / 2) ** 2
            cells["squares"] = np.maximum(cells["squares"], least)
        return cells

    def _room(self, cells: Records, rows: Longs, pace: Pace) -> Records:
        """What part of the sum of the shards' changes a weight can take without overshooting.

        Each shard moves a rare weight a little of the way, so those changes add up. Each moves a
        common weight all the way, so those must be averaged.
        """
        rate = pace.rate / np.sqrt(1 + cells["squares"]) if pace.adaptive else pace.rate
        return 1 / np.maximum(1, rate * rows * (_ALIKE_TERMS * self._variance + cells["l2"]))

    def calibrate(self) -> None:
        """Moves the intercept so that the mean prediction is the click rate."""
        training, validation = self.sweep(everything=True, learn=False)
        self.cells["weight"][self._intercept] += latest_shift(validation, lambda: training)

    def linear(self) -> Linear:
        weights = np.zeros(len(self._blank.weights), np.float32)
        weights[self.census.used] = self.cells["weight"]
        return self._blank._replace(weights=weights)


def _census(run: Runner, size: int) -> Census:
    rows, owners = np.zeros((2, size), np.int64), np.zeros(size, np.int32)
    values = np.zeros((size, 3), np.int32)
    for part in run(census_of, None):
        rows[:, part.used] += part.rows
        owners[part.used], values[part.used] = part.terms, part.values
    used = np.flatnonzero(rows[1] > 0).astype(np.int32)
    return Census(used, rows[:, used], owners[used], values[used])


def fit(
    run: Runner,
    blank: Linear,
    settings: CtrSettings,
    seed: int,
    advance: Callable[[float], None] = lambda epochs: None,
) -> Fit:
    """Descends until the validation loss stops falling, and then on the validation rows too."""
    descent = Descent(run, blank, settings, seed)
    curve: list[dict[str, float | None]] = []
    least, best_epoch, best, held_out = math.inf, 0, (descent.cells, descent.strengths), None
    for epoch in range(settings.epochs + 1):
        state = descent.cells, descent.strengths
        training, validation = descent.sweep(everything=False, learn=epoch < settings.epochs)
        shift = calibrating_shift(training)
        scores, train_loss = metrics(validation, shift), log_loss(training, shift)
        curve.append({"epoch": epoch, "train": train_loss, "validation": scores["log_loss"]})
        advance(1)
        loss = scores["log_loss"] or train_loss
        if epoch and loss < least * (1 - _TOLERANCE):
            least, best_epoch, best = loss, epoch, state
            held_out = scores if scores["rows"] else None
        elif epoch - best_epoch >= settings.patience:
            break
    descent.cells, descent.strengths = best
    early = descent.linear()
    for _ in range(math.ceil(best_epoch / 2) if held_out else 0):
        descent.sweep(everything=True)
        advance(1)
    descent.calibrate()
    return Fit(descent.linear(), descent.census, curve, held_out, descent.epoch, early)
