"""Each experiment's report, from what the streaming job has tallied."""

import numpy as np

from freshrank.core.experiments import new_sums
from freshrank.core.verdict import judge
from freshrank.schemas.experiments import Report
from freshrank.schemas.settings import Settings
from freshrank.stores.experiments import ExperimentStore
from freshrank.stores.learnt import read_arms


def reports(settings: Settings) -> list[Report]:
    """Oldest first."""
    experiments = ExperimentStore(settings).all()
    sums = read_arms(settings) if experiments else {}
    return [
        judge(it, np.array([sums.get(label, new_sums()) for label in it.labels]))
        for it in experiments
    ]
