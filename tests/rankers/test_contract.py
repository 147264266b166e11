"""What every ranker must do."""

import dataclasses
import math
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from freshrank.core.reranking import Shortlist, new_recent, open_reranker
from freshrank.offline.rankers import reads_recent, ready_ranker
from freshrank.offline.rankers.training import train_rankers
from freshrank.schemas.settings import Settings
from freshrank.schemas.settings.ranker import RANKERS, RankerSettings
from freshrank.stores.models import ModelStore, RefusedVersion
from tests.core.shop import shop
from tests.rankers import planted
from tests.rankers.planted import ACTIVITY, AD, CATEGORY, Planted


class Case(NamedTuple):
    data: Planted
    report: dict
    trained: object  # scores with the learner's own model, uncalibrated
    store: ModelStore
    version: str
    reranker: object  # as read from the store

    def rates(self, rows):
        return expit(open_reranker(self.reranker)(rows))


@pytest.fixture(scope="module", params=[name for name in RANKERS if name != "lr"])
def case(request, tmp_path_factory):
    name, folder = ready_ranker(request.param), tmp_path_factory.mktemp("ranker")
    rule = planted.follows_latest_category if reads_recent(name) else planted.slot_suits_category
    data, results = planted.plant(folder, rule), []
    settings = Settings(home=str(folder / "home"), ranker=RankerSettings(name=name, trees=200))
    module = import_module(f"freshrank.offline.rankers.{name.replace('-', '_')}")

    def noting(task, train=module.train):
        results.append(train(task))
        return results[0]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(module, "train", noting)
        [(reranker, report)] = train_rankers([name], data.training, data.served, settings)
    store, model = ModelStore(settings), dataclasses.replace(shop(), reranker=reranker)
    version = store.publish(model, settings, "planted", {"ranker": report}).version
    loaded = store.load(version, ranks=True).reranker
    return Case(data, report, results[0].score, store, version, loaded)


def test_it_learns_an_interaction_that_the_regression_cannot(case):
    test, clicked = case.data.test, case.data.clicked
    assert roc_auc_score(clicked, test.logits) < 0.56
    assert roc_auc_score(clicked, case.rates(test)) > 0.71
    assert case.report["validation"]["auc"] > 0.69


def test_the_stored_ranker_scores_as_the_trained_one(case):
    expected = expit(case.trained(case.data.test) + case.reranker.shift)
    assert case.rates(case.data.test) == pytest.approx(expected, abs=1e-5)


def test_it_is_calibrated(case):
    mean = case.rates(case.data.known).mean()
    assert mean == pytest.approx(case.data.known_clicks.mean(), rel=1e-3)


def test_a_score_does_not_depend_on_the_rest_of_the_batch(case):
    test = case.data.test
    together = case.rates(test)
    for row in (0, 7, 1001):
        own, recent = slice(row, row + 1), test.recent[test.request[row]][None]
        alone = Shortlist(test.fields[own], np.zeros(1, np.int32), test.logits[own], recent)
        assert case.rates(alone) == pytest.approx(together[own], abs=1e-6)
    assert case.rates(Shortlist(*(part[:0] for part in test))).shape == (0,)


def test_values_that_training_never_saw_are_alike_and_spoil_nothing(case):
    def with_new(field, value):
        fields = case.data.test.fields.copy()
        fields[:, field] = value
        return case.rates(case.data.test._replace(fields=fields))

    assert roc_auc_score(case.data.clicked, with_new(AD, 10**6)) > 0.71
    assert with_new(CATEGORY, 99).tolist() == with_new(CATEGORY, 2**31 - 1).tolist()
    assert with_new(ACTIVITY, 40).tolist() == with_new(ACTIVITY, 9).tolist()  # the highest seen
    strange = np.full_like(case.data.test.fields, 12345)
    nobody = new_recent(planted.REQUESTS)
    for recent in (nobody, nobody + 12345):
        rates = case.rates(case.data.test._replace(fields=strange, recent=recent))
        assert ((rates > 0.01) & (rates < 0.99)).all()


def test_it_keeps_what_validated_best(case):
    report = case.report
    assert "tried" in report or "loss_curve" in report
    if "tried" in report:
        best = min(report["tried"], key=lambda each: each["log_loss"])
        assert all(report[name] == best[name] for name in ("leaves", "ids", "trees"))
        assert min(each["trees"] for each in report["tried"]) < 200
    if "loss_curve" in report:
        losses = [each["validation"] for each in report["loss_curve"]]
        assert report["validation"]["log_loss"] == losses[report["epochs"] - 1]
        assert math.isclose(losses[report["epochs"] - 1], min(losses), rel_tol=1e-4)
        assert len(losses) == min(report["epochs"] + 3, 30)


def test_its_files_are_plain_data_and_checksummed(case):
    folder = Path(case.store.place, case.version)
    files = list(folder.glob("model.reranker.*"))
    assert {file.suffix for file in files} == {".npy", ".bin"}
    largest = max(files, key=lambda file: file.stat().st_size)
    content = largest.read_bytes()
    assert b"site-packages" not in content
    largest.unlink()  # it may be mapped
    largest.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))
    with pytest.raises(RefusedVersion, match="checksum"):
        case.store.load(case.version)
