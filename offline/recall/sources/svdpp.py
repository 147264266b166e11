"""SVD++: Funk-SVD with a bias for each key, and with users described by their keys as well."""

from freshrank.offline.recall.scores import Scores
from freshrank.offline.recall.sources.descent import factorize
from freshrank.offline.recall.sources.learnt import Embedding
from freshrank.schemas.settings import Settings


def learn(scores: Scores, settings: Settings) -> Embedding:
    return factorize(scores, settings, biased=True, implied=True)
