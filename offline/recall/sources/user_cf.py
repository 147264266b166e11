"""User-based collaborative filtering: a user is offered what their nearest users hold.

The stream cannot search all users for each event. So each key keeps what was offered to its
holders, and a live user draws on that through their strongest keys.
"""

import numpy as np
from scipy.sparse import csr_matrix, diags

from freshrank.core.arrays import Floats, Ints
from freshrank.core.lookup import ABSENT
from freshrank.offline.recall.scores import Scores
from freshrank.offline.recall.sources.learnt import LINKS, Neighbors, damping
from freshrank.offline.recall.sources.similarity import HALF_TRUST, rated, similarity, strongest
from freshrank.schemas.settings import Settings

# Nearly any two users share a popular key, so the search takes time by the square of this.
_MOST_USERS = 30_000


def learn(scores: Scores, settings: Settings) -> Neighbors:
    cf, matrix = settings.recall.cf, scores.matrix()
    users = np.random.default_rng(settings.train.seed).permutation(matrix.shape[0])
    held = rated(matrix[users[:_MOST_USERS]], cf.similarity)
    damped = damping(scores.holders, cf.damping)
    vectors = held @ diags(np.sqrt(damped))
    peers = strongest(vectors, vectors.T.tocsr(), cf.neighbors, similarity(vectors, cf.similarity))
    found = peers.links != ABSENT
    shares = peers.strengths / np.maximum(peers.strengths.sum(axis=1, keepdims=True), 1e-20)
    cells = (shares[found], (np.nonzero(found)[0], peers.links[found]))
    offered = csr_matrix(cells, (len(found), len(found))) @ held
    holders = held.getnnz(axis=0) + HALF_TRUST

    def mean_offer(rows: Ints, others: Ints, totals: Floats) -> Floats:
        return np.asarray(totals / holders[rows] * damped[others], np.float32)

    return strongest(held.sign().T.tocsr(), offered, LINKS, mean_offer).scaled()
