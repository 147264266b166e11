"""Fits the blend: a logistic regression whose weights keep a live user's ranks sensible."""

import itertools
import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import LinearConstraint, minimize
from scipy.special import expit

from freshrank.core.arrays import Floats
from freshrank.core.taste import SIGNALS, plain_taste

Doubles = NDArray[np.float64]

# The prior counts as much as a few dozen users do, so it decides only where data is thin.
_PRIOR_STRENGTH = 10.0
_SOURCE_PRIOR = (2.0, 1.0)  # the sources share these weights: for a new key, and for an own one
_CROWD_PRIOR = 0.5  # for popularity and for trend
# A period in which the past happened to say little must not make the model deaf to events.
_LEAST = {"fast": 0.1, "slow": 0.05}
_NEWTON_STEPS = 25
_TOLERANCE = 1e-5


class Examples(NamedTuple):
    signals: Floats
    touched: Floats  # 1 if the user came to the key in the period
    weights: Floats


def prior_weights(sources: int) -> Doubles:
    weights = plain_taste(0).weights.astype(np.float64)
    weights[[SIGNALS.index("popularity"), SIGNALS.index("trend")]] = _CROWD_PRIOR
    return np.concatenate([weights, np.tile(_SOURCE_PRIOR, sources) / max(sources, 1)])


def sensible_weights(sources: int) -> tuple[Doubles, Doubles]:
    """Rows A and floors b: with A w >= b, no event on a key can lower its score."""
    axes = np.eye(len(SIGNALS) + 2 * sources)
    signal, affinities = dict(zip(SIGNALS, axes, strict=False)), axes[len(SIGNALS) :]
    free = ("bias", "popularity", "own", "own_popularity", "age")
    rising = [name for name in SIGNALS if name not in free]
    rows = [*(signal[name] for name in rising), -signal["age"], *affinities]
    rows.append(signal["popularity"] + signal["trend"])
    # The first event turns a new key into an own one, however popular or well matched it was.
    first = signal["own"] + signal["recency"]
    first = first + math.log(2) * (signal["fast"] + signal["slow"] + signal["reference"])
    changes = [signal["own_popularity"], *(affinities[1::2] - affinities[::2])]
    for corner in itertools.product((0, 1), repeat=len(changes)):
        rows.append(first + np.dot(corner, changes))
    floors = np.zeros(len(rows))
    floors[: len(rising)] = [_LEAST.get(name, 0) for name in rising]
    return np.array(rows), floors


def _loss(examples: Examples, weights: Doubles, prior: Doubles) -> float:
    logits = examples.signals @ weights.astype(np.float32)
    losses = np.maximum(logits, 0) + np.log1p(np.exp(-np.abs(logits))) - examples.touched * logits
    penalty = _PRIOR_STRENGTH / 2 * np.square(weights - prior).sum()
    return float((losses * examples.weights).sum(dtype=np.float64) + penalty)


def _newton_step(examples: Examples, weights: Doubles, prior: Doubles, sources: int) -> Doubles:
    """The sensible step that lowers the loss's quadratic model most."""
    signals = examples.signals
    chances = expit(signals @ weights.astype(np.float32))
    slope = (examples.weights * (chances - examples.touched)) @ signals
    slope = slope + _PRIOR_STRENGTH * (weights - prior)
    scaled = signals * np.sqrt(examples.weights * chances * (1 - chances))[:, None]
    curvature = scaled.T @ scaled + _PRIOR_STRENGTH * np.eye(len(weights))
    # In these coordinates the model is a round bowl, which SLSQP solves exactly.
    basis = np.linalg.inv(np.linalg.cholesky(curvature)).T
    target, (rows, floors) = -slope @ basis, sensible_weights(sources)
    solved = minimize(
        lambda point: (np.square(point - target).sum() / 2, point - target),
        np.zeros(len(weights)),
        jac=True,
        method="SLSQP",
        constraints=LinearConstraint(rows @ basis, floors - rows @ weights),
    )
    step: Doubles = basis @ solved.x
    return step


def fit_blend(examples: Examples, sources: int, start: Doubles) -> tuple[Doubles, float]:
    """The best sensible weights, and their penalised loss. `start` must be sensible too."""
    prior, weights = prior_weights(sources), start
    loss = _loss(examples, weights, prior)
    for _ in range(_NEWTON_STEPS):
        step, before = _newton_step(examples, weights, prior, sources), loss
        for share in 0.5 ** np.arange(8):
            if (tried := _loss(examples, weights + share * step, prior)) < loss:
                weights, loss = weights + share * step, tried
                break
        if before - loss < _TOLERANCE * loss:
            break
    return weights, loss
