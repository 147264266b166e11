"""Compiles the kernels of the worker and the stream, in its own process, while the demo trains."""

from contextlib import suppress

import numpy as np
import pyarrow as pa

from freshrank.core.amending import compile_amending
from freshrank.core.catalog import build_catalog
from freshrank.core.linear import new_linear
from freshrank.core.model import Model
from freshrank.core.portrait import Portraitist
from freshrank.core.profiles import build_profiles
from freshrank.core.ranking import QUERY, Ranker
from freshrank.core.rules import rules_from
from freshrank.core.state import join_states
from freshrank.core.taste import plain_taste
from freshrank.core.update import UnreadableStateError, Updater
from freshrank.schemas.settings import Settings
from freshrank.schemas.tables import ADS, PROFILES

if __name__ == "__main__":
    # Machine code depends on the types of a model's arrays, not on what they hold.
    no_keys, no_labels, taste = np.zeros(0, np.int64), pa.table({}), plain_taste(1)
    model = Model(
        "",
        build_catalog(ADS.empty_table(), (no_keys, no_keys)),
        (taste, taste),
        (),
        new_linear([()], np.zeros(1, np.float32), 0.05),
        *build_profiles(PROFILES.empty_table()),
        no_labels,
        (no_labels, no_labels),
    )
    rules = rules_from(Settings())
    Updater(model, rules).compile()
    Ranker(model, rules).rank(np.zeros(0, QUERY), join_states([]), 0)
    # A worker answers nothing before it has these two either.
    with suppress(UnreadableStateError):
        Portraitist(model, rules).draw(0, b"no state", 0)
    compile_amending(model)
