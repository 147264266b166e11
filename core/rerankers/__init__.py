"""Scores trained rankers. Each module has `load(reranker)`, which gives uncalibrated logits."""

from collections.abc import Iterator
from importlib import import_module
from weakref import WeakKeyDictionary

import numpy as np

from freshrank.core.arrays import Floats
from freshrank.core.reranking import Rerank, Reranker, Shortlist

_SCORED_AT_ONCE = 4096
_opened: WeakKeyDictionary[Reranker, Rerank] = WeakKeyDictionary()


def opened(reranker: Reranker) -> Rerank:
    if reranker not in _opened:
        score: Rerank = import_module(f"{__name__}.{reranker.runtime}").load(reranker)
        shift = np.float32(reranker.shift)

        def calibrated(rows: Shortlist) -> Floats:
            return scored(score, rows) + shift

        _opened[reranker] = calibrated
    return _opened[reranker]


def pieces(rows: Shortlist, size: int) -> Iterator[tuple[slice, Shortlist]]:
    """Cuts rows whose requests are in order."""
    for at in range(0, len(rows.logits), size):
        part = slice(at, at + size)
        request = rows.request[part]
        recent = rows.recent[request[0] : request[-1] + 1]
        yield part, Shortlist(rows.fields[part], request - request[0], rows.logits[part], recent)


def scored(score: Rerank, rows: Shortlist) -> Floats:
    """The logits of any number of rows, in bounded memory."""
    logits = np.empty_like(rows.logits)
    for part, piece in pieces(rows, _SCORED_AT_ONCE):
        logits[part] = score(piece)
    return logits
