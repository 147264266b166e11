"""The weights that online learning starts from when no impression log was there to train on."""

import math

import numpy as np

from freshrank.core.features import AD_FIELDS, FIELDS
from freshrank.core.linear import Linear, Term, new_linear, term_names, weight_indices

GUESSED_CTR = 0.05
# An id may share its hashed place with a level, so no more levels are set than occur.
_SIZE, _LEVELS = 1 << 22, 14
# A level is a doubling of interest. These are the logits that one adds.
_SLOPES = {"category_fast": 0.1, "category_slow": 0.1, "brand_fast": 0.05, "brand_slow": 0.05}
_OTHERS = ("slot", "activity", "user_ctr", "ad_seen", *AD_FIELDS)
_HISTORY = ("share", "age", "behaviors", "clicked")
_TERMS: list[Term] = [
    (),
    *((name,) for name in (*_SLOPES, *_OTHERS)),
    *((f"{axis}_{name}",) for axis in ("category", "brand") for name in _HISTORY),
    ("final_gender_code", "category"),
    ("spending", "price"),
]


def starting_linear(trained: Linear) -> Linear:
    """The trained regression; or, if there is none, one that ranks by interest."""
    if len(trained.weights):
        return trained
    linear = new_linear(_TERMS, np.zeros(_SIZE, np.float32), GUESSED_CTR)
    levels = np.arange(_LEVELS, dtype=np.int32)
    indices = weight_indices(linear, np.repeat(levels[:, None], len(FIELDS), axis=1))
    for column, term in zip(indices.T, term_names(linear), strict=True):
        if not term:
            linear.weights[column[0]] += math.log(GUESSED_CTR / (1 - GUESSED_CTR))
        elif term[0] in _SLOPES:
            linear.weights[column] += _SLOPES[term[0]] * levels
    return linear
