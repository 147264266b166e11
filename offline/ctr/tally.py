"""Labels counted by logit. Tallies add up exactly, in any order, and give the usual metrics."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit

from freshrank.core.arrays import Floats, Longs, Records

_LIMIT, _BINS_PER_UNIT = 16, 512
BINS = 2 * _LIMIT * _BINS_PER_UNIT
_CENTERS = (np.arange(BINS) + 0.5) / _BINS_PER_UNIT - _LIMIT
_CALIBRATION_CLICKS = 2000  # that many fix a rate to about 2%

Tally = Longs  # by label, then bin


def tally_of(logits: Floats, clicked: Records) -> Tally:
    bins = ((np.nan_to_num(logits) + _LIMIT) * _BINS_PER_UNIT).clip(0, BINS - 1).astype(np.int64)
    return np.bincount(bins + BINS * clicked, minlength=2 * BINS).reshape(2, BINS)


def calibrating_shift(tally: Tally) -> float:
    """What to add to each logit so that the mean prediction is the observed rate."""
    rows = tally.sum(0)
    # Half a click either way keeps the answer finite when every label is the same.
    clicks, used = np.clip(tally[1].sum(), 0.5, rows.sum() - 0.5), rows > 0
    rows, centers = rows[used], _CENTERS[used]
    return float(brentq(lambda shift: (rows * expit(centers + shift)).sum() - clicks, -50, 50))


def latest_shift(latest: Tally, earlier: Callable[[], Tally]) -> float:
    """The shift that calibrates a model for what follows its rows.

    Counts grow as a log goes on, which lifts predictions, so the latest rows are the best guide,
    if they have enough clicks.
    """
    enough = latest[1].sum() >= _CALIBRATION_CLICKS
    return calibrating_shift(latest if enough else latest + earlier())


def log_loss(tally: Tally, shift: float = 0.0) -> float:
    logits = _CENTERS + shift
    return float((tally * np.logaddexp(0, [logits, -logits])).sum() / tally.sum())


def auc(tally: Tally) -> float | None:
    ignored, clicked = tally.astype(np.float64)
    pairs = ignored.sum() * clicked.sum()
    return float((clicked * (ignored.cumsum() - ignored / 2)).sum() / pairs) if pairs else None


def metrics(tally: Tally, shift: float = 0.0) -> dict[str, float | None]:
    rows = int(tally.sum())
    return {"rows": rows, "auc": auc(tally), "log_loss": log_loss(tally, shift) if rows else None}
