"""The two things that a collaborative source can learn. Both are by the rows of an axis."""

from typing import NamedTuple

import numpy as np
from implicit.cpu.topk import topk

from freshrank.core.arrays import Floats, Ints
from freshrank.core.lookup import ABSENT
from freshrank.offline.recall.scores import ranked_rows

LINKS = 6
# Only keys this popular have links, and are linked to. It bounds the work for any catalog.
_LINKED_FROM, _LINKED_TO = 100_000, 2048


class Neighbors(NamedTuple):
    """Each row's LINKS nearest rows, best first and padded with ABSENT."""

    links: Ints
    strengths: Floats  # from 0 to 1

    def scaled(self) -> "Neighbors":
        """With 1 for the strongest link, so that the blend's prior suits any source."""
        return self._replace(strengths=self.strengths / max(self.strengths.max(), 1e-20))


class Embedding(NamedTuple):
    """Vectors no longer than 1, such that a user points along the weighted sum of their keys'."""

    factors: Floats

    def links(self, holders: Floats) -> Ints:
        """For each row, what a user who has that row alone would like most."""
        links = np.full((len(holders), LINKS), ABSENT, np.int32)
        popular = ranked_rows(holders)
        rows, targets = popular[:_LINKED_FROM], popular[:_LINKED_TO]
        count = min(LINKS + 1, len(targets))
        if count > 1:
            places, affinities = topk(self.factors[targets], self.factors[rows], count)
            nearest = targets[places]
            unwanted = (nearest == rows[:, None]) | (affinities <= 0)
            order = np.argsort(unwanted, axis=1, kind="stable")[:, : count - 1]
            links[rows, : count - 1] = np.take_along_axis(
                np.where(unwanted, ABSENT, nearest), order, axis=1
            )
        return links


Learnt = Embedding | Neighbors


def damping(holders: Floats, power: float) -> Floats:
    """By row, a factor that falls from 1 as more users hold it."""
    return np.asarray(np.maximum(holders, 1) ** -power, np.float32)


def folded_in(factors: Floats, ridge: float) -> Embedding:
    """Builds the least-squares fold-in of a user into item factors Y.

    That scores keys by Y (Y'Y + ridge I)^-1 Y' r. Giving each Y half of the inverse leaves
    the stream only a sum and dot products.
    """
    values, vectors = np.linalg.eigh(factors.T.astype(np.float64) @ factors)
    whitened = factors @ (vectors / np.sqrt(np.maximum(values, 0) + ridge)).astype(np.float32)
    longest = np.linalg.norm(whitened, axis=1).max()
    return Embedding(whitened / longest if longest else whitened)
