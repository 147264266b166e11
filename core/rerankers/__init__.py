"""Scores trained rankers. Each module has `load(reranker)`, which gives uncalibrated logits."""

from importlib import import_module
from weakref import WeakKeyDictionary

import numpy as np

from freshrank.core.arrays import Floats
from freshrank.core.reranking import Rerank, Reranker, Shortlist

_opened: WeakKeyDictionary[Reranker, Rerank] = WeakKeyDictionary()


def opened(reranker: Reranker) -> Rerank:
    if reranker not in _opened:
        score: Rerank = import_module(f"{__name__}.{reranker.runtime}").load(reranker)
        shift = np.float32(reranker.shift)

        def calibrated(rows: Shortlist) -> Floats:
            return (score(rows) + shift).astype(np.float32) if len(rows.logits) else rows.logits

        _opened[reranker] = calibrated
    return _opened[reranker]
