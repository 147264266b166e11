"""Collaborative sources, a model a file. Add one here and to the settings' `SourceName`."""

from collections.abc import Callable

from freshrank.offline.recall.scores import Scores
from freshrank.offline.recall.sources import (
    als,
    funk_svd,
    item_cf,
    skip_gram,
    svdpp,
    user_cf,
    walks,
)
from freshrank.offline.recall.sources.learnt import Learnt
from freshrank.schemas.settings import Settings

Source = Callable[[Scores, Settings], Learnt]

SOURCES: dict[str, Source] = {
    "als": als.learn,
    "item-cf": item_cf.learn,
    "user-cf": user_cf.learn,
    "funk-svd": funk_svd.learn,
    "svdpp": svdpp.learn,
    "skip-gram": skip_gram.learn,
    "walks": walks.learn,
}
