"""DeepFM: a factorization machine and a tower, which share their vectors."""

from torch import Tensor, nn

from freshrank.offline.rankers.layers import Tower, Values
from freshrank.offline.rankers.networks import train_network
from freshrank.offline.rankers.task import Task, Trained


class DeepFm(nn.Module):
    def __init__(self, task: Task) -> None:
        super().__init__()
        self.values = Values(task)
        self.tower = Tower(task, self.values.width)

    def forward(self, codes: Tensor) -> Tensor:
        vectors = self.values(codes)
        pairs = (vectors.sum(1).square() - vectors.square().sum(1)).mean(1) / 2
        logits: Tensor = pairs + self.tower(vectors.flatten(1))
        return logits


def train(task: Task) -> Trained:
    return train_network(task, DeepFm)
