"""Funk-SVD: a score is the product of a user's vector and a key's."""

from freshrank.offline.recall.scores import Scores
from freshrank.offline.recall.sources.descent import factorize
from freshrank.offline.recall.sources.learnt import Embedding
from freshrank.schemas.settings import Settings


def learn(scores: Scores, settings: Settings) -> Embedding:
    return factorize(scores, settings, biased=False, implied=False)
