"""Collaborative sources, a model a file. Add one here and to the `recall.sources` setting."""

from collections.abc import Callable

from freshrank.offline.recall.scores import Scores
from freshrank.offline.recall.sources import als
from freshrank.offline.recall.sources.learnt import Embedding, Neighbors
from freshrank.schemas.settings import Settings

Source = Callable[[Scores, Settings], Embedding | Neighbors]

SOURCES: dict[str, Source] = {"als": als.learn}
