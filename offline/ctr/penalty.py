"""Learns how strongly to hold each term's weights to zero, by empirical Bayes.

An L2 penalty of strength s says that a term's weights are spread with variance 1/s. That holds at
any size of log, because the loss is a sum over rows and not their mean.
"""

import numpy as np

from freshrank.core.arrays import Ints, Records

FIRST_GUESS = 100.0  # a typical weight moves the odds by a tenth
_GUESS_WEIGHT = 0.5  # the guess counts as this many well-measured weights
_WEAKEST, _STRONGEST = 0.1, 1e4


def refit_strengths(
    strengths: Records, terms: Ints, weights: Records, curvatures: Records
) -> Records:
    """One step of MacKay's update: a term's well-measured weights, over their sum of squares.

    `strengths` is by term. The others are by weight: its term, value and the loss's curvature.
    """

    def by_term(values: Records) -> Records:
        return np.bincount(terms, values, len(strengths))

    measured = curvatures / (curvatures + strengths[terms])
    shares = curvatures / np.maximum(by_term(curvatures), 1e-30)[terms]
    # What all of a term's weights have in common belongs to the intercept.
    spread = weights - measured * by_term(shares * weights)[terms]
    freedom = by_term(measured * (1 - shares)) + _GUESS_WEIGHT
    squares = by_term(spread**2) + _GUESS_WEIGHT / FIRST_GUESS
    return np.clip(freedom / squares, _WEAKEST, _STRONGEST)
