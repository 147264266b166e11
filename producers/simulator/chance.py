"""Random draws over whole arrays: repeatable ones from keys, and weighted ones within groups."""

import numpy as np
from numpy.typing import NDArray

from freshrank.core.jit import kernel

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]


@kernel
def fixed_uniform(keys: Ints, counters: Ints, purpose: int) -> Floats:
    """Numbers in [0, 1) that depend on the arguments alone, by SplitMix64's finaliser."""
    numbers = np.empty(len(keys))
    for row in range(len(keys)):
        step = np.uint64(counters[row] * 16 + purpose) * np.uint64(0x9E3779B97F4A7C15)
        bits = np.uint64(keys[row]) + step
        bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        numbers[row] = ((bits ^ (bits >> np.uint64(31))) >> np.uint64(32)) / 2.0**32
    return numbers


@kernel
def _draw(starts: Ints, edges: Floats, guide: Ints, groups: Ints, uniform: Floats) -> Ints:
    entries = np.empty(len(groups), np.int64)
    for row in range(len(groups)):
        start, end = starts[groups[row]], starts[groups[row] + 1]
        entry = -1
        if start < end:
            point = start + uniform[row] * (end - start)
            entry = guide[min(int(point), end - 1)]
            while entry < end - 1 and edges[entry] <= point:
                entry += 1
        entries[row] = entry
    return entries


class Lottery:
    """Draws a prize from a group by weight, in constant expected time (a guide table)."""

    def __init__(self, group_count: int, groups: Ints, prizes: Ints, weights: Floats) -> None:
        order = np.argsort(groups, kind="stable")
        groups, weights = groups[order], weights[order]
        sizes = np.bincount(groups, minlength=group_count)
        self._starts = np.append(0, np.cumsum(sizes))
        # Each group's weights are scaled to add up to its size, so its edges span its positions.
        edges = np.cumsum(weights * sizes[groups] / np.bincount(groups, weights)[groups])
        self._edges = np.clip(edges, self._starts[groups], self._starts[groups + 1])
        self._edges[self._starts[1:][sizes > 0] - 1] = self._starts[1:][sizes > 0]
        self._guide = np.searchsorted(self._edges, np.arange(len(groups)), side="right")
        self._prizes = np.append(prizes[order], -1)

    def draw(self, groups: Ints, uniform: Floats) -> Ints:
        """One prize for each row, or -1 where the group is empty."""
        return self._prizes[_draw(self._starts, self._edges, self._guide, groups, uniform)]


def pick(weights: Floats, uniform: Floats) -> Ints:
    """Positions in one list of weights."""
    edges = np.cumsum(weights)
    return np.searchsorted(edges[:-1] / edges[-1], uniform, side="right")


def standardized(values: Floats) -> Floats:
    return np.asarray((values - values.mean()) / (values.std() or 1))


def cut_into_runs(sizes: Ints, chance: float, rng: np.random.Generator) -> tuple[Ints, Ints]:
    """Cuts rows of these sizes after each item by chance. Gives each run's row and length."""
    ends = np.cumsum(sizes)
    last = rng.random(sizes.sum(), np.float32) < chance
    last[ends[sizes > 0] - 1] = True
    lasts = np.flatnonzero(last)
    runs_per_row = np.diff(np.searchsorted(lasts, ends), prepend=0)
    return np.repeat(np.arange(len(sizes)), runs_per_row), np.diff(lasts, prepend=-1)
