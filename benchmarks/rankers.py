"""The round trip through the topics with each ranker, beside that with the regression alone."""

import dataclasses
from pathlib import Path

from msgspec.structs import replace

from benchmarks.result import Result
from benchmarks.rig import rig
from benchmarks.serve import round_trip_at
from benchmarks.stream import streamed
from freshrank.core.arrays import DAY
from freshrank.core.reranking import Reranker
from freshrank.offline.ctr import learn_clicks
from freshrank.offline.rankers import ready_ranker
from freshrank.schemas.settings.ranker import RANKERS
from freshrank.stores.models import ModelStore
from freshrank.stores.spark import spark_session

_RATE = 200


def _trained() -> list[Reranker]:
    """From the log's first day, and briefly: a ranker's cost does not depend on its quality."""
    dataset, model, settings = rig().dataset, rig().model, rig().settings
    settings = replace(settings, ranker=replace(settings.ranker, epochs=1))
    until = int(dataset.impressions.read(["time"])["time"].to_numpy().min()) + DAY
    names = list(map(ready_ranker, RANKERS))
    with spark_session(settings, "bench") as spark:
        inputs = (spark, dataset, model.catalog, model.profiles, settings, until)
        return list(learn_clicks(*inputs, rankers=names).rerankers)


def _round_trip(reranker: Reranker | None) -> Result:
    name, settings = reranker.name if reranker else "lr", rig().fresh(state_of=streamed())
    folder = str(Path(settings.home, f"models-{name}"))
    settings = replace(settings, models=replace(settings.models, dir=folder))
    model = dataclasses.replace(rig().model, reranker=reranker)
    ModelStore(settings).publish(model, settings, rig().dataset.fingerprint, {})
    return round_trip_at(_RATE, settings, f"ranker-{name}")[-1]


def run() -> list[Result]:
    alone, *others = map(_round_trip, [None, *_trained()])
    return [alone, *(replace(result, baseline=alone.value) for result in others)]
