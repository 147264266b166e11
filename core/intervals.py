"""Confidence intervals that treat the user as the unit.

Users are hashed into groups, and a metric is computed again without each group in turn. The spread
of those values gives its standard error (the delete-a-group jackknife), for any metric of sums.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from freshrank.schemas.estimate import Estimate

Doubles = NDArray[np.float64]
GROUPS = 50


def leave_one_out(sums: Doubles) -> Doubles:
    """From sums by group: the total, followed by the total without each group."""
    total = sums.sum(axis=0, keepdims=True)
    return np.concatenate([total, total - sums])


def estimate(
    values: Doubles, least: float = -np.inf, most: float = np.inf, miss: float = 0.05
) -> Estimate:
    """`values` are a metric of each row of `leave_one_out`. `miss` is the interval's risk."""
    value, others = float(values[0]), values[1:]
    if not np.isfinite(value):
        return Estimate(None, None, None)
    if len(others) < 2 or not np.isfinite(others).all():
        return Estimate(value, None, None)
    freedom = len(others) - 1
    margin = float(stdtrit(freedom, 1 - miss / 2) * np.sqrt(freedom * others.var()))
    return Estimate(value, max(value - margin, least), min(value + margin, most))
