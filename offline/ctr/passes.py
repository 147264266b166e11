"""The work that one shard does in one pass over the examples."""

from typing import NamedTuple

import numpy as np

from freshrank.core.arrays import Floats, Ints, Longs, Records
from freshrank.core.descent import (
    PENDING,
    Pace,
    add_gradients,
    row_logits,
    step_batches,
    step_each,
)
from freshrank.offline.ctr.shards import Census, Shard
from freshrank.offline.ctr.tally import Tally, tally_of

# A pass ends on the mean of its weights after each of its later stretches, which cancels most of
# the noise of single steps.
_STRETCHES, _AVERAGED = 16, 8
_CHUNK_ROWS = 1 << 11


class Orders(NamedTuple):
    """What the driver sends for a pass. `cells` are those of the weights in `used`."""

    used: Ints  # in rising order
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
    changes: dict[str, Records]  # to fields of their CELLs; or for batch descent, of PENDING


def census_of(shard: Shard, _: None) -> Census:
    return shard.census


def run_pass(shard: Shard, orders: Orders) -> Progress:
    place_of = np.empty(orders.used[-1] + 1, np.int32)
    place_of[orders.used] = np.arange(len(orders.used))
    places = place_of[shard.census.used]
    before, split = orders.cells.take(places), shard.training
    logits = row_logits(before["weight"], shard.indices)
    training = tally_of(logits[:split], shard.clicked[:split])
    validation = tally_of(logits[split:], shard.clicked[split:])
    if orders.descent is None:
        return Progress(training, validation, places[:0], {})
    rows = len(logits) if orders.everything else split
    if orders.descent == "batch":
        pending = np.zeros(len(places), PENDING)
        add_gradients(before, shard.indices[:rows], shard.clicked[:rows], pending)
        changes = {name: pending[name] for name in ("gradient", "rows")}
    else:
        order = np.random.default_rng([*orders.seed, shard.number]).permutation(rows)
        after = before.copy()
        after["weight"] = _descend(after, shard, order, orders)
        changes = {name: after[name] - before[name] for name in ("weight", "squares")}
    touched = np.flatnonzero(shard.census.rows[int(orders.everything)])
    changes = {name: values[touched] for name, values in changes.items()}
    return Progress(training, validation, places[touched], changes)


def _descend(cells: Records, shard: Shard, order: Longs, orders: Orders) -> Floats:
    total, pending = np.zeros(len(cells)), np.zeros(len(cells), PENDING)
    size = orders.batch_rows if orders.descent == "mini-batch" else 1
    chunk_rows = max(_CHUNK_ROWS // size, 1) * size
    for number, stretch in enumerate(np.array_split(order, _STRETCHES)):
        for at in range(0, len(stretch), chunk_rows):
            rows = stretch[at : at + chunk_rows]
            indices, clicked = shard.indices.take(rows, axis=0), shard.clicked[rows]
            if size == 1:
                step_each(cells, indices, clicked, orders.pace)
            else:
                step_batches(cells, indices, clicked, size, pending, orders.pace)
        if number >= _STRETCHES - _AVERAGED:
            total += cells["weight"]
    return (total / _AVERAGED).astype(np.float32)
