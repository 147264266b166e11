"""Skip-gram over random walks on the co-occurrence graph, which join keys that no user did."""

import numpy as np
from scipy.sparse import csr_matrix

from freshrank.offline.recall.scores import Scores, Sequences
from freshrank.offline.recall.sources.learnt import Embedding
from freshrank.offline.recall.sources.skip_gram import embed
from freshrank.schemas.settings import Settings

_MOST_STEPS = 30_000_000  # a large graph gets fewer walks from each key


def cooccurrence(sequences: Sequences, keys: int) -> csr_matrix:
    """An edge joins keys that a user visited in a row, and weighs the log of how often."""
    rows = sequences.rows
    follows = np.setdiff1d(np.arange(len(rows)), sequences.starts, assume_unique=True)
    cells = (np.ones(len(follows)), (rows[follows - 1], rows[follows]))
    counts = csr_matrix(cells, (keys, keys))
    return (counts + counts.T).log1p()


def walk(graph: csr_matrix, per_key: int, length: int, seed: int) -> Sequences:
    """Walks from every key with an edge. Each step takes an edge with a chance by its weight."""
    random, keys = np.random.default_rng(seed), np.flatnonzero(graph.getnnz(axis=1))
    per_key = max(1, min(per_key, _MOST_STEPS // max(len(keys) * length, 1)))
    steps = np.empty((len(keys) * per_key, length), np.int32)
    steps[:, 0] = random.permutation(np.repeat(keys, per_key))
    running = np.concatenate([[0], graph.data.cumsum()])
    for step in range(1, length):
        first, end = graph.indptr[steps[:, step - 1]], graph.indptr[steps[:, step - 1] + 1]
        edges = np.searchsorted(running, random.uniform(running[first], running[end]), "right") - 1
        steps[:, step] = graph.indices[np.minimum(edges, end - 1)]
    return Sequences(steps.ravel(), np.arange(len(steps) + 1) * length)


def learn(scores: Scores, settings: Settings) -> Embedding:
    chosen, graph = settings.recall.walks, cooccurrence(scores.sequences(), len(scores.holders))
    walks = walk(graph, chosen.per_key, chosen.length, settings.train.seed)
    return embed(walks, scores.holders, 1, settings)
