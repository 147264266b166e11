"""The work that one shard does in one pass over the examples."""

from typing import NamedTuple

import numpy as np

from freshrank.core.arrays import Floats, Ints, Longs, Records
from freshrank.core.descent import (
    CELL,
    PENDING,
    Pace,
    add_gradients,
    row_logits,
    step_batches,
    step_each,
)
from freshrank.offline.ctr.shards import Shard
from freshrank.offline.ctr.tally import Tally, tally_of

# A pass ends on the mean of its weights after each of its later stretches, which cancels most of
# the noise of single steps.
_STRETCHES, _AVERAGED = 16, 8
_CHUNK_ROWS = 1 << 13


class Census(NamedTuple):
    """The weights that rows use."""

    used: Ints
    rows: Longs  # before the validation period, then in all
    terms: Ints  # a term that uses each; hashing lets terms share a weight
    values: Ints  # the values of that term's fields


class Orders(NamedTuple):
    """What the driver sends for a pass. `cells` are those of the weights in `used`."""

    size: int
    used: Ints
    cells: Records
    descent: str | None  # None: only measure
    batch_rows: int
    pace: Pace
    seed: tuple[int, int]
    everything: bool  # train on the validation rows too


class Progress(NamedTuple):
    """How the weights that were sent did, and what the shard then learnt."""

    training: Tally
    validation: Tally
    places: Ints  # in `used`, of the weights that the shard's rows touched
    changes: Records  # to their CELLs; or for batch descent, their PENDING gradients


def take_census(shard: Shard, shared: tuple[Ints, int]) -> Census:
    terms, size = shared
    rows = np.zeros((2, size), np.int64)
    example = np.zeros(size, np.int32)
    count = shard.indices.shape[1]
    for at in range(0, len(shard.indices), _CHUNK_ROWS):
        chunk = shard.indices[at : at + _CHUNK_ROWS].ravel()
        example[chunk] = np.arange(at * count, at * count + len(chunk), dtype=np.int32)
    for period, indices in enumerate(np.split(shard.indices, [shard.training])):
        np.add.at(rows[period], indices.ravel(), 1)
    rows[1] += rows[0]
    used = np.flatnonzero(rows[1]).astype(np.int32)
    row, term = np.divmod(example[used], count)
    return Census(used, rows[:, used], term, shard.fields[row[:, None], terms[term]])


def run_pass(shard: Shard, orders: Orders) -> Progress:
    cells = np.zeros(orders.size, CELL)
    cells[orders.used] = orders.cells
    logits, split = row_logits(cells["weight"], shard.indices), shard.training
    training = tally_of(logits[:split], shard.clicked[:split])
    validation = tally_of(logits[split:], shard.clicked[split:])
    rows = len(logits) if orders.everything else split
    if orders.descent is None:
        return Progress(training, validation, orders.used[:0], orders.cells[:0])
    if orders.descent == "batch":
        pending = np.zeros(orders.size, PENDING)
        add_gradients(cells, shard.indices[:rows], shard.clicked[:rows], pending)
        changes = pending[orders.used]
        touched = changes["rows"] > 0
    else:
        order = np.random.default_rng([*orders.seed, shard.number]).permutation(rows)
        changes = np.zeros(len(orders.used), CELL)
        changes["weight"] = _descend(cells, shard, order, orders) - orders.cells["weight"]
        changes["squares"] = cells["squares"][orders.used] - orders.cells["squares"]
        touched = cells["weight"][orders.used] != orders.cells["weight"]
        touched |= changes["squares"] > 0
    places = np.flatnonzero(touched).astype(np.int32)
    return Progress(training, validation, places, changes[places])


def _descend(cells: Records, shard: Shard, order: Longs, orders: Orders) -> Floats:
    total, size = np.zeros(len(orders.used)), orders.batch_rows
    single = orders.descent == "stochastic"
    pending = np.zeros(0 if single else len(cells), PENDING)
    chunk_rows = _CHUNK_ROWS if single else max(_CHUNK_ROWS // size, 1) * size
    for number, stretch in enumerate(np.array_split(order, _STRETCHES)):
        for at in range(0, len(stretch), chunk_rows):
            rows = stretch[at : at + chunk_rows]
            indices, clicked = shard.indices.take(rows, axis=0), shard.clicked[rows]
            if single:
                step_each(cells, indices, clicked, orders.pace)
            else:
                step_batches(cells, indices, clicked, size, pending, orders.pace)
        if number >= _STRETCHES - _AVERAGED:
            total += cells["weight"][orders.used]
    return (total / _AVERAGED).astype(np.float32)
