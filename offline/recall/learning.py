"""Both tastes of a model."""

from typing import Any, NamedTuple

import numpy as np

from freshrank.core.arrays import Floats, Ints, Longs
from freshrank.core.taste import Taste, plain_taste


class Recall(NamedTuple):
    tastes: tuple[Taste, Taste]
    sources: tuple[str, ...]
    holders: list[Floats]
    fans: list[tuple[Longs, Ints]]
    report: dict[str, Any]


def learn_recall(spark, log, survey, catalog, settings, until):
    sizes = [len(axis.lookup.keys) for axis in catalog.axes]
    nobody = (np.zeros(0, np.int64), np.zeros(0, np.int32))
    holders = [np.zeros(size, np.float32) for size in sizes]
    return Recall(tuple(map(plain_taste, sizes)), (), holders, [nobody] * 2, {})
