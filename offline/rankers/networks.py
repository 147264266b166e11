"""Trains a network with PyTorch to add to the regression's logit, and exports it to ONNX."""

import logging
import warnings
from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.swa_utils import AveragedModel

from freshrank.core.arrays import Floats
from freshrank.core.features import FIELDS
from freshrank.core.rerankers.network import network_inputs
from freshrank.core.reranking import Rerank, Reranker, Shortlist, new_recent
from freshrank.offline.rankers.task import Task, Trained, stop_early

_RATE = 0.002
_LEAST_STEPS = 200  # in an epoch, however small the log
_AVERAGED_EVERY = 8  # steps


def train_network(task: Task, build: Callable[[Task], nn.Module]) -> Trained:
    """An epoch gives the mean of the network over its steps, which cancels their noise."""
    settings, recent = task.settings, task.training.recent
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    torch.manual_seed(task.seed)
    network = build(task).to(device)
    tables = [each.weight for each in network.modules() if isinstance(each, nn.Embedding)]
    others = [each for each in network.parameters() if not any(each is it for it in tables)]
    optimizer = torch.optim.Adam(others, settings.rate or _RATE, fused=True)
    optimizer.add_param_group({"params": tables, "weight_decay": settings.l2 / task.size})
    size = min(settings.batch_rows, -(-task.size // _LEAST_STEPS))

    def epochs(random: np.random.Generator) -> Iterator[nn.Module]:
        while True:
            mean = AveragedModel(network)
            for step, (rows, clicked) in enumerate(task.training.batches(size, random)):
                offsets, labels = (torch.from_numpy(it).to(device) for it in (rows.logits, clicked))
                logits = offsets + network(**_inputs(task, rows, device))
                # A sum, so that a file's short last batch counts for no more than its rows.
                loss = nn.functional.binary_cross_entropy_with_logits(
                    logits, labels, reduction="sum"
                )
                optimizer.zero_grad()
                torch.autograd.backward(loss / size)
                optimizer.step()
                if step % _AVERAGED_EVERY == 0:
                    mean.update_parameters(network)
            yield mean.module.eval()

    best, report = stop_early(task, epochs, lambda model: _scorer(task, model))
    best = best.cpu()
    arrays = {"keys": task.vocabulary.keys}
    reranker = Reranker(settings.name, "network", arrays, _export(task, best), recent)
    return Trained(reranker, _scorer(task, best), report | {"device": device.type})


def _inputs(task: Task, rows: Shortlist, device: torch.device) -> dict[str, Tensor]:
    arrays = network_inputs(task.vocabulary, rows, task.training.recent)
    return {name: torch.from_numpy(array).to(device) for name, array in arrays.items()}


def _scorer(task: Task, network: nn.Module) -> Rerank:
    def score(rows: Shortlist) -> Floats:
        with torch.no_grad():
            inputs = _inputs(task, rows, next(network.parameters()).device)
            added: Floats = network(**inputs).cpu().numpy()
        return rows.logits + added

    return score


def _export(task: Task, network: nn.Module) -> bytes:
    # Sizes that differ, and are above 1, so that the exporter fixes none of them.
    fields, request = np.zeros((5, len(FIELDS)), np.int32), np.zeros(5, np.int32)
    example = Shortlist(fields, request, np.zeros(5, np.float32), new_recent(3))
    inputs = _inputs(task, example, torch.device("cpu"))
    shapes = {name: {0: "requests" if name == "steps" else "rows"} for name in inputs}
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):  # they concern PyTorch's own insides
        program = torch.onnx.export(network, kwargs=inputs, dynamic_shapes=shapes, verbose=False)
    assert program
    graph = program.model_proto
    for node in graph.graph.node:
        del node.metadata_props[:]  # stack traces, with this machine's paths
    return bytes(graph.SerializeToString())
