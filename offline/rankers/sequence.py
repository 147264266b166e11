"""A GRU reads the user's recent events, and each ad attends to the steps that bear on it."""

import torch
from torch import Tensor, nn

from freshrank.core.features import BRAND_ID, CATEGORY_ID
from freshrank.core.rerankers.network import STEP_LEVELS
from freshrank.core.reranking import RECENT_SHAPE, STEP_FIELDS
from freshrank.offline.rankers.layers import Tower, Values, table
from freshrank.offline.rankers.networks import train_network
from freshrank.offline.rankers.task import Task, Trained

_AXES = RECENT_SHAPE[0]
_LEVELS, _AGE = len(STEP_FIELDS) - 1, STEP_FIELDS.index("age")
_GAIN = 4.0  # vectors are small beside a GRU's states, and their products smaller still


class Attentive(nn.Module):
    """Categories and brands are two sequences. Each is read once for all the ads of a request."""

    def __init__(self, task: Task) -> None:
        super().__init__()
        size = task.settings.dimensions
        self.values = Values(task)
        self.levels = table(_AXES * _LEVELS * STEP_LEVELS, size)
        self.firsts = nn.Buffer(torch.arange(_AXES * _LEVELS).view(_AXES, 1, -1) * STEP_LEVELS)
        self.gru = nn.GRU(2 * size, 2 * size, batch_first=True)
        self.query = nn.Linear(size, 4 * size)
        self.expected = nn.Linear(8 * size, size)
        self.tower = Tower(task, self.values.width + _AXES * 9 * size)

    def forward(self, codes: Tensor, steps: Tensor, request: Tensor) -> Tensor:
        steps = steps.flip(2)  # oldest first
        used = (steps[..., _AGE] > 0).unsqueeze(-1).float()
        levels = self.levels(steps[..., 1:] + self.firsts).sum(3)
        events = torch.cat([self.values.own(steps[..., 0]), levels], -1) * used
        read = self.gru(events.flatten(0, 1) * _GAIN)[0].reshape(events.shape) / _GAIN
        # From here on: by row, axis and step.
        keys = (torch.cat([events, read], -1) * used).index_select(0, request)
        vectors = self.values(codes)
        ad = torch.stack([vectors[:, CATEGORY_ID], vectors[:, BRAND_ID]], 1)
        bearing = (keys * self.query(ad).unsqueeze(2)).sum(-1, keepdim=True)
        attention = (bearing + (used.index_select(0, request) - 1) * 30).softmax(2)
        # The last step has the GRU's reading of them all.
        interest = torch.cat([(attention * keys).sum(2), keys[:, :, -1]], -1)
        fit = self.expected(interest) * ad * _GAIN
        joined = torch.cat([vectors.flatten(1), interest.flatten(1), fit.flatten(1)], 1)
        logits: Tensor = self.tower(joined) + fit.sum((1, 2))
        return logits


def train(task: Task) -> Trained:
    return train_network(task, Attentive)
