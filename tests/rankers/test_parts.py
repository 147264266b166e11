"""The arithmetic of factorization machines, the rows that rankers read, and the extras."""

import dataclasses
import importlib
import os
import sys
from itertools import combinations

import numpy as np
import pytest
from scipy.special import expit

from freshrank.core.rerankers import network
from freshrank.core.rerankers.factors import (
    PACE,
    SILENT,
    Machine,
    descend,
    machine_logits,
    new_room,
)
from freshrank.core.reranking import Reranker, Shortlist, new_recent, open_reranker
from freshrank.offline.rankers import with_ranker
from freshrank.schemas.errors import UserError
from freshrank.schemas.settings import Settings
from freshrank.stores import extras
from freshrank.stores.models import LiveModel, ModelStore, RefusedVersion
from tests.core.shop import shop
from tests.rankers import planted


def by_definition(weights, vectors, groups, size):
    vectors = vectors.reshape(len(groups), -1, size)
    pairs = combinations(np.flatnonzero(groups != SILENT), 2)
    return weights.sum() + sum(vectors[i, groups[j]] @ vectors[j, groups[i]] for i, j in pairs)


@pytest.mark.parametrize("groups", [[0, 0, SILENT, 0], [2, SILENT, 0, 1], [0, 1, 1, 0]])
def test_a_machine_sums_its_pairs_and_steps_down_their_gradient(groups):
    groups, random, size = np.array(groups, np.int32), np.random.default_rng(0), 3
    count = int(groups.max()) + 1
    weights, vectors = random.normal(0, 0.4, 4), random.normal(0, 0.4, (4, count * size))
    machine = Machine(weights.astype(np.float32), vectors.astype(np.float32), groups, count)
    codes = np.arange(4, dtype=np.int32)[None]
    logit = by_definition(weights, vectors, groups, size)
    assert machine_logits(machine, codes) == pytest.approx([logit], abs=1e-6)

    # With so long a past, AdaGrad's rate stays at 1.
    paces, one = np.array([(1e4, 1e8, 0) * 2] * 4, PACE), np.ones(1, np.float32)
    descend(machine, codes, one / 2, one, paces, new_room(machine))
    error, nudges = expit(logit + 0.5) - 1, np.eye(vectors.size).reshape(-1, *vectors.shape)
    slopes = [by_definition(weights, vectors + nudge, groups, size) - logit for nudge in nudges]
    assert machine.weights == pytest.approx(weights - error, abs=1e-5)
    assert machine.vectors.ravel() == pytest.approx(
        vectors.ravel() - error * np.array(slopes), abs=1e-5
    )


def test_shuffled_batches_hold_each_row_once_with_its_own_events(tmp_path):
    data = planted.plant(tmp_path, planted.follows_latest_category)

    def spelt(rows, clicked):
        steps = rows.recent[rows.request].reshape(len(clicked), -1)
        return list(map(bytes, np.column_stack([rows.fields, steps, clicked.astype(np.int32)])))

    rows = dataclasses.replace(data.training, recent=True)
    found = [row for batch in rows.batches(50, np.random.default_rng(1)) for row in spelt(*batch)]
    expected = spelt(data.known, data.known_clicks)[: planted.VALIDATION * planted.ADS_EACH]
    assert sorted(found) == sorted(expected)
    assert found != [row for batch in rows.batches(50) for row in spelt(*batch)]


def test_the_runtime_is_told_to_send_no_telemetry(monkeypatch):
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY", raising=False)
    importlib.reload(network)
    assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"


@pytest.fixture
def wheel(monkeypatch, tmp_path):
    """An installation that `./run` did not make, and that has no extra."""
    monkeypatch.setattr(sys, "prefix", str(tmp_path))
    monkeypatch.setattr(extras, "find_spec", lambda name: None)


def test_a_missing_extra_is_named_before_training(wheel):
    assert with_ranker(Settings(), "gbdt-lr").ranker.name == "gbdt-lr"
    with pytest.raises(UserError, match=r"Training dcn needs the `deep` extra.*\.\[deep\]"):
        with_ranker(Settings(), "dcn")


def test_only_a_process_that_ranks_needs_the_runtime(wheel, tmp_path):
    settings = Settings(home=str(tmp_path / "home"))
    model = dataclasses.replace(shop(), reranker=Reranker("dcn", "network", {}))
    version = ModelStore(settings).publish(model, settings, "none", {}).version
    assert LiveModel(settings, ranks=False).current().version == version
    with pytest.raises(RefusedVersion, match="needs the `onnx` extra"):
        LiveModel(settings).current()


def test_a_large_batch_reaches_the_runtime_in_pieces_with_their_own_events(monkeypatch):
    sizes, request = [], np.arange(20_000, dtype=np.int32) // 500

    def score(rows):
        sizes.append(len(rows.logits))
        return rows.logits + rows.recent[rows.request, 0, 0, 0]

    monkeypatch.setattr(network, "load", lambda _: score)
    recent = new_recent(40)
    recent[:, 0, 0, 0] = np.arange(40)
    rows = Shortlist(request[:, None], request, np.zeros(len(request), np.float32), recent)
    assert open_reranker(Reranker("sequence", "network", {}))(rows).tolist() == request.tolist()
    assert max(sizes) <= 4096
