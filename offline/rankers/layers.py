"""The parts that the networks share."""

import numpy as np
import torch
from torch import Tensor, nn

from freshrank.core.arrays import Floats
from freshrank.core.features import FIELDS
from freshrank.core.rerankers.vocabulary import NOMINAL, RARE
from freshrank.offline.rankers.task import Task

_FIRST_SPREAD, _FIRST_GAIN = 0.05, 4.0


def table(rows: int, dimensions: int) -> nn.Embedding:
    made = nn.Embedding(rows, dimensions)
    nn.init.normal_(made.weight, std=_FIRST_SPREAD)
    return made


class Values(nn.Module):
    """A vector for each field. A level's has a part that grows with it, shared by its field."""

    def __init__(self, task: Task) -> None:
        super().__init__()
        dimensions = task.settings.dimensions
        self.width = len(FIELDS) * dimensions
        self.own = table(len(task.vocabulary), dimensions)
        self.directions = nn.Parameter(torch.randn(len(FIELDS), dimensions) * _FIRST_SPREAD)
        self.amounts = nn.Buffer(torch.from_numpy(_amounts(task)))

    def forward(self, codes: Tensor) -> Tensor:
        vectors: Tensor = self.own(codes)
        return vectors + self.amounts[codes].unsqueeze(-1) * self.directions


def _amounts(task: Task) -> Floats:
    """By code: how many standard deviations a level is from its field's mean. "None" is at 0."""
    fields, values = task.vocabulary.fields, task.vocabulary.values
    is_level = ~NOMINAL[fields] & (values != RARE) & (values > 0)
    rows = task.counts * is_level
    shares = rows / np.maximum(np.bincount(fields, rows), 1)[fields]
    offsets = (values - np.bincount(fields, shares * values)[fields]) * is_level
    spreads = np.sqrt(np.bincount(fields, shares * offsets**2))
    return np.asarray(offsets / np.maximum(spreads, 1)[fields], np.float32)


class Tower(nn.Sequential):
    """Two hidden layers with dropout, and one number for each row."""

    def __init__(self, task: Task, inputs: int) -> None:
        wide, dropout = task.settings.hidden, task.settings.dropout
        first, second = nn.Linear(inputs, wide), nn.Linear(wide, wide // 2)
        # Vectors are small. Behind PyTorch's usual weights, their penalty would outweigh all that
        # an interaction says for them, and they would never grow.
        nn.init.normal_(first.weight, std=_FIRST_GAIN / inputs**0.5)
        nn.init.kaiming_normal_(second.weight)
        super().__init__(
            *(first, nn.ReLU(), nn.Dropout(dropout)),
            *(second, nn.ReLU(), nn.Dropout(dropout)),
            *(nn.Linear(wide // 2, 1), nn.Flatten(0)),
        )
