"""Factorises the scores by stochastic gradient descent on their squared error.

A log holds no dislikes, so each score comes with a few keys drawn at random, as scores of 0.
"""

from typing import NamedTuple

import numpy as np

from freshrank.core.arrays import Floats, Ints, Longs
from freshrank.core.jit import kernel
from freshrank.offline.recall.scores import Scores
from freshrank.offline.recall.sources.learnt import Embedding, folded_in
from freshrank.schemas.settings import Settings

_FIRST_SPREAD = 0.03
_MOST_ERROR = 2.0  # a step is clipped to this, so that a high learning rate cannot overflow


class _Ratings(NamedTuple):
    starts: Longs  # by user
    rows: Ints
    values: Floats
    held: Longs  # the rows that anyone holds
    negatives: int


class _Model(NamedTuple):
    """A score is `keys[k] . (users[u] + sum of implied[j] / sqrt(n))`, over u's n keys j."""

    users: Floats
    keys: Floats
    implied: Floats  # empty if a user is their own vector alone
    biases: Floats  # by key, added to its scores; empty if there are none


@kernel
def _descend(
    ratings: _Ratings, model: _Model, order: Longs, rate: float, penalty: float, seed: int
) -> None:
    """One pass. The implied vectors move once for each user, which keeps it linear in scores."""
    np.random.seed(seed)
    rank = model.keys.shape[1]
    implied, moved = np.zeros(rank, np.float32), np.zeros(rank, np.float32)
    step, keep = np.float32(rate), np.float32(1 - rate * penalty)
    for user in order:
        first, end, own = ratings.starts[user], ratings.starts[user + 1], model.users[user]
        share = np.float32((end - first) ** -0.5)
        sources = ratings.rows[first : end if len(model.implied) else first]
        for i in range(rank):
            implied[i] = moved[i] = 0
            for row in sources:
                implied[i] += share * model.implied[row, i]
        for cell in range(first, end):
            for draw in range(1 + ratings.negatives):
                row, error = np.int64(ratings.rows[cell]), ratings.values[cell]
                if draw:
                    row, error = ratings.held[np.random.randint(len(ratings.held))], np.float32(0)
                key = model.keys[row]
                for i in range(rank):
                    error -= key[i] * (own[i] + implied[i])
                if len(model.biases):
                    error -= model.biases[row]
                    model.biases[row] = keep * model.biases[row] + step * error
                push = step * np.float32(min(max(error, -_MOST_ERROR), _MOST_ERROR))
                for i in range(rank):
                    pull = push * key[i]
                    key[i] = keep * key[i] + push * (own[i] + implied[i])
                    own[i] = keep * own[i] + pull
                    moved[i] += pull
        for row in sources:
            for i in range(rank):
                model.implied[row, i] = keep * model.implied[row, i] + share * moved[i]


def factorize(scores: Scores, settings: Settings, *, biased: bool, implied: bool) -> Embedding:
    svd, matrix = settings.recall.svd, scores.matrix()
    random, (users, keys) = np.random.default_rng(settings.train.seed), matrix.shape
    values = (1 + np.log1p(matrix.data)) / 2
    starts, held = matrix.indptr.astype(np.int64), matrix.getnnz(axis=0) > 0
    ratings = _Ratings(starts, matrix.indices, values, np.flatnonzero(held), svd.negatives)
    model = _Model(
        _FIRST_SPREAD * random.standard_normal((users, svd.rank), np.float32),
        _FIRST_SPREAD * random.standard_normal((keys, svd.rank), np.float32),
        np.zeros((keys * implied, svd.rank), np.float32),
        np.zeros(keys * biased, np.float32),
    )
    active = np.flatnonzero(np.diff(starts))
    for _ in range(svd.epochs):
        order, seed = random.permutation(active), int(random.integers(2**31))
        _descend(ratings, model, order, svd.learning_rate, svd.regularization, seed)
    # A live user has no vector of their own, so theirs is solved for, as with ALS.
    factors = model.keys * held[:, None]
    return folded_in(factors, settings.recall.als.regularization)
