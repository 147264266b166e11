"""Examples in the form that serving gives a ranker."""

import numpy as np
import pyarrow as pa

from freshrank.core.arrays import Floats, Ints
from freshrank.core.descent import row_logits
from freshrank.core.linear import Linear, weight_indices
from freshrank.core.reranking import RECENT_SHAPE, Shortlist, new_recent
from freshrank.offline.ctr.examples import RECENT


def logits_of(linear: Linear, fields: Ints) -> Floats:
    return row_logits(linear.weights, weight_indices(linear, fields))


def shortlist_of(examples: pa.Table, fields: Ints, linear: Linear) -> Shortlist:
    """Neighbouring examples of one user and second are one request."""
    users, times = examples["user"].to_numpy(), examples["time"].to_numpy()
    opens = np.ones(len(examples), bool)
    opens[1:] = (users[1:] != users[:-1]) | (times[1:] != times[:-1])
    recent = new_recent(0)
    if RECENT.name in examples.column_names and len(examples):
        packed = examples[RECENT.name].take(np.flatnonzero(opens)).combine_chunks()
        steps = np.frombuffer(packed.buffers()[1], np.int32, len(packed) * np.prod(RECENT_SHAPE))
        recent = steps.reshape(-1, *RECENT_SHAPE)
    return Shortlist(fields, opens.cumsum(dtype=np.int32) - 1, logits_of(linear, fields), recent)
