"""Skip-gram over behaviour sequences: keys are alike if users visit them among the same keys."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from freshrank.core.arrays import Floats
from freshrank.offline.recall.scores import Scores, Sequences
from freshrank.offline.recall.sources.learnt import Embedding
from freshrank.schemas.settings import Settings

_LONGEST_SENTENCE = 10_000  # gensim ignores the rest of a longer one
_MOST_WORDS = 50_000_000  # over all passes: a large log needs fewer of them
_HALF_TRUST = 5  # the vector of a key with this many users has half the full length


@dataclass(frozen=True)
class _Sentences:
    sequences: Sequences

    def __iter__(self) -> Iterator[list[str]]:
        for first, end in pairwise(self.sequences.starts.tolist()):
            for at in range(first, end, _LONGEST_SENTENCE):
                rows = self.sequences.rows[at : min(at + _LONGEST_SENTENCE, end)]
                yield list(map(str, rows.tolist()))


def embed(sequences: Sequences, holders: Floats, epochs: int, settings: Settings) -> Embedding:
    from gensim.models import Word2Vec  # a second that other sources need not pay

    chosen = settings.recall.skip_gram
    factors = np.zeros((len(holders), chosen.rank), np.float32)
    if not len(sequences.rows):
        return Embedding(factors)
    model = Word2Vec(
        _Sentences(sequences),
        vector_size=chosen.rank,
        window=chosen.window,
        epochs=max(1, min(epochs, _MOST_WORDS // len(sequences.rows))),
        sg=1,
        min_count=1,
        seed=settings.train.seed,
        workers=1,  # more would race, and no two runs would agree
    )
    rows = np.array(model.wv.index_to_key, np.int64)
    # With its context vector added, a key is near those it occurs with, not only those like it.
    vectors = model.wv.vectors + model.syn1neg
    vectors -= vectors.mean(axis=0)
    lengths = holders[rows] / (holders[rows] + _HALF_TRUST)
    factors[rows] = vectors * (lengths / (np.linalg.norm(vectors, axis=1) + 1e-20))[:, None]
    return Embedding(factors)


def learn(scores: Scores, settings: Settings) -> Embedding:
    return embed(scores.sequences(), scores.holders, settings.recall.skip_gram.epochs, settings)
