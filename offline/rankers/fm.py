"""A factorization machine: two values interact through the product of their vectors."""

import numpy as np

from freshrank.core.features import FIELDS
from freshrank.offline.rankers.machines import train_machine
from freshrank.offline.rankers.task import Task, Trained


def train(task: Task) -> Trained:
    return train_machine(task, np.zeros(len(FIELDS), np.int32), task.settings.dimensions)
