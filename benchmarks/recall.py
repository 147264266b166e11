"""Recall@10 on the two real logs, with default settings. Needs ../shared/data."""

import tempfile
from pathlib import Path

from benchmarks.result import Result
from freshrank.cli.stack import with_spark
from freshrank.core.arrays import DAY
from freshrank.offline.recall.evaluation import evaluate_recall
from freshrank.offline.train import build_model
from freshrank.schemas.settings import Settings
from freshrank.stores.progress import stderr
from freshrank.stores.spark import spark_session
from freshrank.stores.tables import ingest

_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
# Each log's axis, split and test period.
_LOGS = {
    "taobao-categories": ("category", 1512230400, DAY),
    "tmall-brands": ("brand", 1375977600, 7 * DAY),
}


def run() -> list[Result]:
    if not all((_DATA / name).is_dir() for name in _LOGS):
        stderr.print(f"The recall benchmark needs {' and '.join(_LOGS)} in {_DATA}.")
        return []
    results = []
    with tempfile.TemporaryDirectory() as home:
        settings = with_spark(Settings(home=home))
        with spark_session(settings, "bench-recall") as spark:
            for name, (axis, split, horizon) in _LOGS.items():
                dataset = ingest(str(_DATA / name), settings)
                model = build_model(spark, dataset, settings, split).model
                found = evaluate_recall(spark, dataset, model, settings, split, horizon)[axis]
                for label, metric, peer in (
                    ("recall", "recall", "reference"),
                    ("recall-new", "new_recall", "popular"),
                ):
                    values = {who: each[metric]["value"] for who, each in found["methods"].items()}
                    others = ", ".join(f"{who} {value:.3f}" for who, value in values.items())
                    note = f"{name}, {found['users']} users, against {peer}: {others}"
                    figures = (values["ours"], "recall@10", values[peer], note)
                    results.append(Result(f"{label}-{axis}", *figures))
                live, frozen = (found["next_event"][kind]["value"] for kind in ("live", "frozen"))
                note = f"{name}, live state against state frozen at midnight"
                results.append(Result(f"next-event-{axis}", live, "hit rate@10", frozen, note))
    return results
