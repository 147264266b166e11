"""How well each method predicts clicks."""

from collections.abc import Sequence

import numpy as np
from msgspec import Struct
from pyspark.sql import DataFrame

from freshrank.core.intervals import Doubles, estimate, leave_one_out
from freshrank.offline.evaluation.tallies import Tally, tally
from freshrank.schemas.estimate import Estimate

Points = list[tuple[float, float]]
_CURVE_POINTS = 200
_CALIBRATION_BANDS = 10


class ClickScores(
    Struct, frozen=True, kw_only=True, omit_defaults=True, tag="ctr", tag_field="kind"
):
    method: str
    impressions: int
    clicks: int
    users: int
    threshold: float
    auc: Estimate
    user_auc: Estimate
    log_loss: Estimate
    calibration: Estimate  # the mean prediction over the click rate
    average_precision: Estimate
    precision: Estimate
    recall: Estimate
    f1: Estimate
    auc_difference: Estimate | None  # from the first method, on the same users
    auc_over: dict[str, Estimate] = {}  # its lead over each rival but itself


class Curves(Struct, frozen=True):
    roc: Points
    precision_recall: Points
    calibration: Points


def score_clicks(
    predictions: DataFrame, methods: Sequence[str], threshold: float, rivals: Sequence[str] = ()
) -> tuple[list[ClickScores], dict[str, Curves]]:
    """Precision, recall and F1 count a prediction above `threshold` as a predicted click."""
    tallies = tally(predictions, methods, threshold)
    # With no clicks, or nothing but clicks, some metrics are undefined, and are reported so.
    with np.errstate(divide="ignore", invalid="ignore"):
        left_out = {name: Tally(*map(leave_one_out, sums)) for name, sums in tallies.items()}
        first = left_out[methods[0]]
        scores = [_scores(name, sums, first, threshold) for name, sums in left_out.items()]
        aucs = {name: _auc(sums) for name, sums in left_out.items()} if rivals else {}
        for each in scores:
            others = (rival for rival in rivals if rival != each.method)
            each.auc_over.update({it: estimate(aucs[each.method] - aucs[it]) for it in others})
        return scores, {name: _curves(sums) for name, sums in left_out.items()}


def _auc(sums: Tally) -> Doubles:
    hits, misses = sums.clicked, sums.shown - sums.clicked
    in_order = (misses * (hits.cumsum(axis=1) - hits / 2)).sum(axis=1)
    return np.asarray(in_order / (hits.sum(axis=1) * misses.sum(axis=1)))


def _scores(method: str, sums: Tally, first: Tally, threshold: float) -> ClickScores:
    shown, clicked, auc = sums.shown.sum(axis=1), sums.clicked.sum(axis=1), _auc(sums)
    precisions = sums.clicked.cumsum(axis=1) / np.maximum(sums.shown.cumsum(axis=1), 1)
    return ClickScores(
        method=method,
        impressions=int(shown[0]),
        clicks=int(clicked[0]),
        users=int(sums.users[0]),
        threshold=threshold,
        auc=estimate(auc, 0, 1),
        user_auc=estimate(sums.user_auc / sums.user_weight, 0, 1),
        log_loss=estimate(sums.loss / shown, 0),
        calibration=estimate(sums.predicted.sum(axis=1) / clicked, 0),
        average_precision=estimate((precisions * sums.clicked).sum(axis=1) / clicked, 0, 1),
        precision=estimate(sums.caught / sums.flagged, 0, 1),
        recall=estimate(sums.caught / clicked, 0, 1),
        f1=estimate(2 * sums.caught / (sums.flagged + clicked), 0, 1),
        auc_difference=None if sums is first else estimate(auc - _auc(first)),
    )


def _curves(sums: Tally) -> Curves:
    used = sums.shown[0] > 0
    shown, clicked, predicted = (each[0, used].cumsum() for each in sums[:3])
    missed = shown - clicked

    def cuts(count: int) -> list[int]:
        """The bins that end `count` nearly equal shares of the impressions."""
        ends = np.searchsorted(shown, shown[-1] * np.arange(1, count + 1) / count)
        return sorted(set(ends.tolist()))

    fine, bands = cuts(_CURVE_POINTS), cuts(_CALIBRATION_BANDS)
    size, hits, expected = (np.diff(each[bands], prepend=0) for each in (shown, clicked, predicted))
    recall = clicked[fine] / clicked[-1]
    return Curves(
        [(0.0, 0.0), *_points(missed[fine] / missed[-1], recall)],
        _points(recall, clicked[fine] / shown[fine]),
        _points(expected / size, hits / size)[::-1],
    )


def _points(x: Doubles, y: Doubles) -> Points:
    return [(float(a), float(b)) for a, b in zip(x, y, strict=True) if np.isfinite(a + b)]
