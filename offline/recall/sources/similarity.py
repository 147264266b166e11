"""Nearest neighbours among the rows of a sparse matrix, a bounded block of rows at a time."""

from collections.abc import Callable

import numpy as np
from scipy.sparse import csr_matrix

from freshrank.core.arrays import Floats, Ints, as_int, keep_best
from freshrank.core.jit import lean_kernel
from freshrank.core.lookup import ABSENT
from freshrank.offline.recall.sources.learnt import Neighbors
from freshrank.schemas.settings.training import Similarity

# From the rows, columns and values of some cells of a product, to the values that count.
Rescore = Callable[[Ints, Ints, Floats], Floats]

_BLOCK_CELLS = 4_000_000
# Two rows that overlap this much get half of their similarity: a small overlap may be chance.
HALF_TRUST = 5.0


@lean_kernel
def _keep_strongest(starts: Ints, columns: Ints, values: Floats, out: Neighbors) -> None:
    for row in range(len(out.links)):
        best, held = out.links[row], as_int(0)
        for cell in range(starts[row], starts[row + 1]):
            if values[cell] > 0:
                held = keep_best(best, held, values, cell)
        for place in range(held):
            out.strengths[row, place] = values[best[place]]
            best[place] = columns[best[place]]


def strongest(left: csr_matrix, right: csr_matrix, count: int, rescore: Rescore) -> Neighbors:
    """Each row's `count` greatest positive cells of a square product, its diagonal aside."""
    shape = (left.shape[0], count)
    found = Neighbors(np.full(shape, ABSENT, np.int32), np.zeros(shape, np.float32))
    most_cells = np.minimum(left.sign() @ right.getnnz(axis=1), right.shape[1])
    firsts = np.unique(most_cells.cumsum() // _BLOCK_CELLS, return_index=True)[1]
    for first, end in zip(firsts, [*firsts[1:], len(most_cells)], strict=True):
        block = left[first:end] @ right
        rows = np.repeat(np.arange(first, end, dtype=np.int32), np.diff(block.indptr))
        values = rescore(rows, block.indices, block.data) * (rows != block.indices)
        out = Neighbors(found.links[first:end], found.strengths[first:end])
        _keep_strongest(block.indptr, block.indices, values.astype(np.float32), out)
    return found


def rated(scores: csr_matrix, kind: Similarity) -> csr_matrix:
    """What a similarity compares: sets for Jaccard, and else log scores with 1 for one view."""
    return scores.sign() if kind == "jaccard" else scores.log1p() / np.float32(np.log(2))


def similarity(vectors: csr_matrix, kind: Similarity) -> Rescore:
    """Turns the dot products of the rows of `vectors` into their similarities."""
    squares = np.asarray(vectors.power(2).sum(axis=1, dtype=np.float64)).ravel()
    # Pearson is the cosine of centred vectors. What a user never touched counts as 0.
    sums = np.asarray(vectors.sum(axis=1, dtype=np.float64)).ravel() * (kind == "pearson")
    offsets = sums / max(int(np.count_nonzero(vectors.getnnz(axis=0))), 1) ** 0.5
    lengths = np.sqrt(np.maximum(squares - offsets**2, 1e-4 * squares))

    def rescore(rows: Ints, others: Ints, dots: Floats) -> Floats:
        if kind == "jaccard":
            alike = dots / (squares[rows] + squares[others] - dots)
        else:
            alike = (dots - offsets[rows] * offsets[others]) / (lengths[rows] * lengths[others])
        return np.asarray(alike * dots / (dots + HALF_TRUST), np.float32)

    return rescore
