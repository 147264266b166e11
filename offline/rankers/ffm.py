"""A field-aware factorization machine: a value has a vector for each field that it meets."""

import numpy as np

from freshrank.core.features import FIELDS
from freshrank.offline.rankers.machines import train_machine
from freshrank.offline.rankers.task import Task, Trained


def train(task: Task) -> Trained:
    # A vector that serves one field alone has less to hold.
    groups = np.arange(len(FIELDS), dtype=np.int32)
    return train_machine(task, groups, task.settings.dimensions // 2)
