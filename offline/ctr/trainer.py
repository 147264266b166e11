"""Fits a model's weights: shards descend side by side, and the driver combines what they learn."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from freshrank.core.arrays import Floats, Ints
from freshrank.core.descent import CELL, PENDING, Pace, apply_gradients
from freshrank.core.features import FIELDS
from freshrank.core.linear import Linear, weight_indices
from freshrank.offline.ctr.passes import Census, Orders, run_pass, take_census
from freshrank.offline.ctr.shards import Runner
from freshrank.offline.ctr.tally import BINS, Tally, calibrating_shift, log_loss, metrics
from freshrank.schemas.settings.ctr import CtrSettings

_TOLERANCE = 1e-4  # a smaller relative fall in the loss is no improvement
_L2 = 50.0


class Fit(NamedTuple):
    linear: Linear
    census: Census
    curve: list[dict[str, float | None]]
    validation: dict[str, float | None] | None  # before the validation rows were trained on


class _Descent:
    def __init__(self, run: Runner, blank: Linear, settings: CtrSettings, seed: int) -> None:
        self.run, self.blank, self.settings, self.seed = run, blank, settings, seed
        self.census = _census(run, blank.terms, len(blank.weights))
        index = weight_indices(blank, np.zeros((1, len(FIELDS)), np.int32))
        self.intercept = np.searchsorted(self.census.used, index[0, ~blank.terms.any(axis=1)][0])
        self.cells = np.zeros(len(self.census.used), CELL)
        self.epoch = 0

    def sweep(self, everything: bool, learn: bool = True) -> tuple[Tally, Tally]:
        """One epoch. Gives the training and validation tallies of the weights that it began on."""
        settings, used = self.settings, self.census.used
        self._share_penalties(everything)
        descent, pace = settings.descent if learn else None, self._pace()
        seed, size = (self.seed % 2**64, self.epoch), len(self.blank.weights)
        orders = Orders(
            size, used, self.cells, descent, settings.batch_rows, pace, seed, everything
        )
        training, validation = np.zeros((2, 2, BINS), np.int64)
        total = np.zeros(len(used), PENDING if descent == "batch" else CELL)
        shards = np.zeros(len(used), np.float32)
        for progress in self.run(run_pass, orders):
            training += progress.training
            validation += progress.validation
            shards[progress.places] += 1
            for name in progress.changes.dtype.names:
                total[name][progress.places] += progress.changes[name]
        self.cells = self.cells.copy()
        if descent == "batch":
            apply_gradients(self.cells, np.arange(len(used), dtype=np.int32), total, pace)
        else:
            for name in ("weight", "squares"):
                self.cells[name] += total[name] / np.maximum(shards, 1)
        self.epoch += learn
        return training, validation

    def _pace(self) -> Pace:
        settings = self.settings
        if settings.schedule == "adaptive":
            return Pace(settings.rate or 0.05, True)
        return Pace((settings.rate or 0.005) / math.sqrt(1 + self.epoch), False)

    def _share_penalties(self, everything: bool) -> None:
        rows, l2 = np.maximum(self.census.rows[int(everything)], 1), self.settings.l2
        self.cells["l1"] = self.settings.l1 / rows
        self.cells["l2"] = (_L2 if l2 == "auto" else l2) / rows
        self.cells["l1"][self.intercept] = self.cells["l2"][self.intercept] = 0

    def calibrate(self, everything: bool) -> None:
        training, validation = self.sweep(everything, learn=False)
        rows = training + validation if everything else training
        self.cells["weight"][self.intercept] += calibrating_shift(rows)

    def weights(self) -> Floats:
        weights = np.zeros(len(self.blank.weights), np.float32)
        weights[self.census.used] = self.cells["weight"]
        return weights


def _census(run: Runner, terms: Ints, size: int) -> Census:
    rows, owners = np.zeros((2, size), np.int64), np.zeros(size, np.int32)
    values = np.zeros((size, 3), np.int32)
    for part in run(take_census, (terms, size)):
        rows[:, part.used] += part.rows
        owners[part.used], values[part.used] = part.terms, part.values
    used = np.flatnonzero(rows[1]).astype(np.int32)
    return Census(used, rows[:, used], owners[used], values[used])


def fit(
    run: Runner,
    blank: Linear,
    settings: CtrSettings,
    seed: int,
    advance: Callable[[float], None] = lambda epochs: None,
) -> Fit:
    """Descends until the validation loss stops falling, and then on the validation rows too."""
    descent = _Descent(run, blank, settings, seed)
    descent.calibrate(everything=False)
    curve: list[dict[str, float | None]] = []
    least, best_epoch, best, held_out = math.inf, 0, descent.cells, None
    for epoch in range(settings.epochs + 1):
        cells = descent.cells
        training, validation = descent.sweep(everything=False, learn=epoch < settings.epochs)
        shift = calibrating_shift(training)
        scores, train_loss = metrics(validation, shift), log_loss(training, shift)
        curve.append({"epoch": epoch, "train": train_loss, "validation": scores["log_loss"]})
        advance(1)
        loss = scores["log_loss"] or train_loss
        if loss < least * (1 - _TOLERANCE):
            least, best_epoch, best = loss, epoch, cells
            held_out = scores if scores["rows"] else None
        elif epoch - best_epoch >= settings.patience:
            break
    descent.cells = best
    for _ in range(math.ceil(best_epoch / 2) if held_out else 0):
        descent.sweep(everything=True)
        advance(1)
    descent.calibrate(everything=True)
    return Fit(blank._replace(weights=descent.weights()), descent.census, curve, held_out)
