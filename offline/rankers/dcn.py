"""Deep & Cross, in its second, low-rank form: each cross layer raises the order of the products."""

from torch import Tensor, nn

from freshrank.offline.rankers.layers import Tower, Values
from freshrank.offline.rankers.networks import train_network
from freshrank.offline.rankers.task import Task, Trained

_LAYERS, _RANK = 2, 16


class DeepAndCross(nn.Module):
    def __init__(self, task: Task) -> None:
        super().__init__()
        self.values = Values(task)
        width = self.values.width
        self.crosses = nn.ModuleList(
            nn.Sequential(nn.Linear(width, _RANK, bias=False), nn.Linear(_RANK, width))
            for _ in range(_LAYERS)
        )
        self.total = nn.Linear(width, 1, bias=False)
        self.tower = Tower(task, width)

    def forward(self, codes: Tensor) -> Tensor:
        first = crossed = self.values(codes).flatten(1)
        for cross in self.crosses:
            crossed = crossed + first * cross(crossed)
        logits: Tensor = self.total(crossed).flatten() + self.tower(first)
        return logits


def train(task: Task) -> Trained:
    return train_network(task, DeepAndCross)
