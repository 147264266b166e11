"""Factorization machines, whose fields are in groups.

A value has a weight, and a vector for each group. Two values meet through each one's vector for
the other's group. One group makes the plain machine, and a group a field the field-aware one.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from freshrank.core.arrays import Floats, Ints, Records, as_single, sigmoid
from freshrank.core.jit import inner_kernel, lean_kernel
from freshrank.core.rerankers.vocabulary import Vocabulary
from freshrank.core.reranking import Rerank, Reranker

SILENT = -1
# How one code learns. `squares` sums past squared gradients; `l2` is a row's share of the penalty.
PACE = np.dtype(
    [(f"{part}{name}", "<f4") for part in ("", "vector_") for name in ("rate", "squares", "l2")]
)


class Machine(NamedTuple):
    weights: Floats  # by code
    vectors: Floats  # by code: its vectors for all the groups, end to end
    groups: Ints  # by code: its field's group, or SILENT if it meets nothing
    group_count: int


def machine_of(arrays: Mapping[str, Records]) -> Machine:
    groups = arrays["groups"]
    return Machine(arrays["weights"], arrays["vectors"], groups, max(int(groups.max()) + 1, 1))


@inner_kernel
def _logit(machine: Machine, codes: Ints, met: Floats, sums: Floats) -> float:
    """Leaves in `met[g]` the sum of the vectors that a value of group g meets, its own included."""
    vectors, width = machine.vectors, machine.vectors.shape[1]
    size, linear, pairs = width // machine.group_count, as_single(0), as_single(0)
    sums[:] = 0
    for code in codes:
        linear += machine.weights[code]
        group = machine.groups[code]
        if group != SILENT:
            for i in range(width):
                sums[group, i] += vectors[code, i]
            for i in range(group * size, (group + 1) * size):
                pairs -= vectors[code, i] * vectors[code, i]
    for group in range(machine.group_count):
        for other in range(machine.group_count):
            for i in range(size):
                met[group, other * size + i] = sums[other, group * size + i]
        for i in range(width):
            pairs += met[group, i] * sums[group, i]
    return linear + pairs / 2


def new_room(machine: Machine) -> Floats:
    return np.empty((2, machine.group_count, machine.vectors.shape[1]), np.float32)


@lean_kernel
def _fill_logits(machine: Machine, codes: Ints, room: Floats, logits: Floats) -> None:
    for row in range(len(codes)):
        logits[row] = _logit(machine, codes[row], room[0], room[1])


def machine_logits(machine: Machine, codes: Ints) -> Floats:
    logits = np.empty(len(codes), np.float32)
    _fill_logits(machine, codes, new_room(machine), logits)
    return logits


@inner_kernel
def _step_vectors(vectors: Floats, slopes: Floats, error: float, pace: Records) -> None:
    total = as_single(0)
    for i in range(len(vectors)):
        total += slopes[i] * slopes[i]
    pace["vector_squares"] += error * error * total
    rate = pace["vector_rate"] / math.sqrt(pace["vector_squares"])
    kept = as_single(1) / (as_single(1) + rate * pace["vector_l2"])
    for i in range(len(vectors)):
        vectors[i] = (vectors[i] - rate * error * slopes[i]) * kept


@lean_kernel
def descend(
    machine: Machine, codes: Ints, offsets: Floats, clicked: Floats, paces: Records, room: Floats
) -> None:
    """An AdaGrad step for each row, in the order given. A row's logit starts from its offset."""
    met, slopes, weights = room[0], room[1, 0], machine.weights
    size = len(slopes) // machine.group_count
    for row in range(len(codes)):
        logit = offsets[row] + _logit(machine, codes[row], met, room[1])
        error = as_single(sigmoid(np.float64(logit)) - clicked[row])
        for code in codes[row]:
            pace, group, vectors = paces[code], machine.groups[code], machine.vectors[code]
            pace["squares"] += error * error
            rate = pace["rate"] / math.sqrt(pace["squares"])
            weights[code] = (weights[code] - rate * error) / (1 + rate * pace["l2"])
            if group != SILENT:
                for i in range(len(slopes)):
                    slopes[i] = met[group, i]
                for i in range(group * size, (group + 1) * size):
                    slopes[i] -= vectors[i]
                _step_vectors(vectors, slopes, error, pace)


def load(reranker: Reranker) -> Rerank:
    vocabulary, machine = Vocabulary(reranker.arrays), machine_of(reranker.arrays)
    return lambda rows: rows.logits + machine_logits(machine, vocabulary.codes(rows.fields))
