"""What a ranker other than logistic regression is given, and how a model version holds one."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from freshrank.core.arrays import Floats, Ints, Records, as_int, log1p
from freshrank.core.catalog import MISSING, Catalog
from freshrank.core.fold import behavior_count, decay
from freshrank.core.jit import inner_kernel
from freshrank.core.lookup import find
from freshrank.core.rules import Rules
from freshrank.core.state import BRAND, User

SHORTLIST = 50  # how many of the regression's best ads are ranked again

# A user's recent events are steps, latest first, in which repeats of one category or brand are
# folded into the last. `id` is a catalog row, the others are levels, and an unused step is all 0.
STEPS = 12
STEP_FIELDS = ("id", "age", "fast", "slow", "behaviors")
RECENT_SHAPE = (BRAND + 1, STEPS, len(STEP_FIELDS))


class Shortlist(NamedTuple):
    """The shortlisted ads of a batch of requests, a row each."""

    fields: Ints  # by row, then FIELDS
    request: Ints  # by row, its request's place in `recent`
    logits: Floats  # by row, the regression's
    recent: Ints  # by request, then RECENT_SHAPE; may be empty unless `reads_recent`


@dataclass(frozen=True, eq=False)
class Reranker:
    """A trained ranker, as data."""

    name: str
    runtime: str  # what scores it: a module of core/rerankers
    arrays: dict[str, Records]
    program: bytes = b""  # LightGBM's text, or an ONNX graph
    reads_recent: bool = False
    shift: float = 0.0  # calibrates its logits


Rerank = Callable[[Shortlist], Floats]


def open_reranker(reranker: Reranker) -> Rerank:
    """A function that gives each row's final logit. Only the first call for a ranker is slow."""
    from freshrank.core.rerankers import opened  # here, so that kernels do not depend on it

    return opened(reranker)


def new_recent(requests: int) -> Ints:
    return np.zeros((requests, *RECENT_SHAPE), np.int32)


@inner_kernel
def _doublings(value: float) -> int:
    return 1 + int(log1p(value) / math.log(2))


@inner_kernel
def fill_recent(user: User, now: int, catalog: Catalog, rules: Rules, recent: Ints) -> None:
    """Fills one request's steps from a settled state."""
    recent[:] = 0
    for axis in range(BRAND + 1):
        entries = user.interests[axis, : user.header[0]["sizes"][axis]]
        for entry in entries:
            later = 0
            for other in entries:
                tied = other["time"] == entry["time"] and other["key"] > entry["key"]
                later += other["time"] > entry["time"] or tied
            if later < STEPS:
                step, age = recent[axis, later], max(now - as_int(entry["time"]), 0)
                step[0] = max(find(catalog.axes[axis].lookup, entry["key"]), MISSING)
                step[1] = _doublings(age / 60)
                fast = entry["fast"] * decay(age, rules.fast_half_life)
                slow = entry["slow"] * decay(age, rules.slow_half_life)
                step[2] = _doublings(4 * fast / rules.unit)
                step[3] = _doublings(2 * slow / rules.unit)
                for behavior in range(len(rules.weights)):
                    step[4] |= min(behavior_count(entry, behavior), 1) << behavior
