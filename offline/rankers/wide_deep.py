"""Wide & Deep: the regression and its crosses are the wide part, and a tower the deep one."""

from torch import Tensor, nn

from freshrank.offline.rankers.layers import Tower, Values
from freshrank.offline.rankers.networks import train_network
from freshrank.offline.rankers.task import Task, Trained


class Deep(nn.Module):
    def __init__(self, task: Task) -> None:
        super().__init__()
        self.values = Values(task)
        self.tower = Tower(task, self.values.width)

    def forward(self, codes: Tensor) -> Tensor:
        logits: Tensor = self.tower(self.values(codes).flatten(1))
        return logits


def train(task: Task) -> Trained:
    return train_network(task, Deep)
