"""The small shop with names. Ad n is in category n // 100, of brand n % 50, and costs n + 0.5."""

import dataclasses
import time

import numpy as np
import pyarrow as pa

from freshrank.core.linear import new_linear
from freshrank.schemas.learning import Status
from freshrank.stores.learnt.checkpoints import Checkpoints
from tests.core.shop import ADS, shop

MARKUP = '<img src=x onerror="document.title=1"><b>bold</b> & "quoted"'
HUGE = 2**63 - 2  # the id of the last ad, which a JavaScript number cannot hold
CATEGORIES = "Kettles Tents Boots Lamps Novels Teas Drills Rugs Kites Pens Soaps".split()  # noqa: SIM905
CATEGORIES.append("<i>Cribs</i>")


def named_shop(clicks=False):
    model = shop(lambda kind, n: HUGE if (kind, n) == ("ad", ADS - 1) else n)
    titles = [f"Article {n}" for n in range(ADS - 1)] + [MARKUP]
    categories, brands = (
        _named(labels, [None if id_ is None else name(id_) for id_ in labels["id"].to_pylist()])
        for labels, name in zip(
            model.axis_labels, (CATEGORIES.__getitem__, "Maker {}".format), strict=True
        )
    )
    terms, weights = [(), ("hour",)], np.full(64, -1.5, np.float32)
    return dataclasses.replace(
        model,
        ad_labels=_named(model.ad_labels, titles),
        axis_labels=(categories, brands),
        linear=new_linear(terms, weights, 0.05) if clicks else model.linear,
    )


def _named(labels, names):
    return pa.table({"id": labels["id"], "name": pa.array(names, pa.string())})


def write_learning(settings, version, arm_sums):
    """What a running learner leaves once its online weights serve."""
    figures = {"examples": 4321, "clicks": 1, "lag": 0, "weights": 1, "ads": 1, "joins": {}}
    losses = {"online_loss": 0.1912, "offline_loss": 0.2034}
    state = {"serving": "online", "reason": "they do better", "running": True}
    status = Status(version=version, updated=time.time(), **state, **figures, **losses)
    files = Checkpoints(settings)
    files.write_status(files.new_run(), status, arm_sums)
