"""The two reports, each one HTML file that loads nothing else."""

from typing import Any

from freshrank.offline.evaluation.charts import bar_chart, line_chart
from freshrank.offline.evaluation.markup import facts, outline, page, section, side_by_side, table
from freshrank.offline.evaluation.results import Evaluation
from freshrank.offline.evaluation.wording import Row, figure, label
from freshrank.stores.models.manifest import plain

_FEATURES = 16
_CLICKS = (
    "Small figures are 95% intervals over users. AUC is the chance that a clicked impression "
    "outranks an unclicked one; per-user AUC compares only a user's own impressions. Calibration "
    "is the mean prediction over the observed click rate, so 1 is right."
)
_RECALL = (
    "Of the categories or brands that a user touched in the test period, the share that was in "
    "their list at the split. New ones are those that the user had never touched before."
)


def evaluation_page(result: Evaluation) -> str:
    ranker = result.clicks[0]["method"] if result.clicks else None
    clicks = "".join(table(*grid, ranker) for grid in result.click_grids())
    recall = "".join(table(*grid, "ours") for grid in result.recall_grids())
    body = (
        facts(_headlines(result))
        + section("Predicting clicks", _CLICKS, clicks + _curves(result.curves))
        + section("Recalling interests", _RECALL, recall)
        + _training(result.training)
    )
    return page("Evaluation", result.subtitle, result.simulated, body)


def training_page(report: Any, version: str = "") -> str:
    """Draws the report of `train`, or that of a version's manifest."""
    report = plain(report)
    results = {f"validation {label(k)}": v for k, v in (report.get("validation") or {}).items()}
    body = facts(results | {"ads": report.get("ads")}) + _training(report)
    body += section("Time", "", outline("Seconds", report.get("seconds") or {}))
    title = f"Model version {version}" if version else "Training report"
    subtitle = "Validation results come from the end of the training data."
    return page(title, subtitle, bool(report.get("simulated")), body)


def _headlines(result: Evaluation) -> Row:
    found = {f"AUC, {row['method']}": figure(row["auc"])[0] for row in result.clicks}
    for axis, scores in result.recall.items():
        found[f"{axis} recall@{scores['k']}"] = figure(scores["methods"]["ours"]["recall"])[0]
    return found


def _curves(curves: dict[str, Row]) -> str:
    roc, precision, calibration = (
        {method: each[name] for method, each in curves.items()}
        for name in ("roc", "precision_recall", "calibration")
    )
    return side_by_side(
        line_chart("ROC", "false positive rate", "true positive rate", roc, diagonal=True),
        line_chart("Precision and recall", "recall", "precision", precision),
        line_chart("Calibration by tenths", "predicted", "observed", calibration, diagonal=True),
    )


def _training(report: dict[str, Any]) -> str:
    clicks = dict(report.get("ctr") or {})
    epochs, features = clicks.pop("loss_curve", []), clicks.pop("features", [])
    losses = {
        part: [(row["epoch"], row[part]) for row in epochs if row.get(part) is not None]
        for part in ("train", "validation")
    }
    weights = [(each["name"], each["weight"]) for each in features[:_FEATURES]]
    spreads = [(each["name"], each["spread"]) for each in clicks.pop("terms", [])[:_FEATURES]]
    filling = [{"method": name, **row} for name, row in clicks.pop("missing_values", {}).items()]
    rankers = clicks.pop("rankers", [])
    for ranker in rankers:
        points = [(row["epoch"], row["validation"]) for row in ranker.get("loss_curve", [])]
        losses |= {f"validation, {ranker['name']}": points} if points else {}
    body = (
        side_by_side(
            line_chart("Loss curve", "epoch", "log loss", losses),
            bar_chart("Terms, by how far they move the logit", spreads),
        )
        + side_by_side(bar_chart("Weightiest features", weights))
        + table("Missing profile values: as their own value, or filled by a forest", filling)
        + outline("Click model", clicks)
        + "".join(outline("Ranker", each | {"loss_curve": []}) for each in rankers)
    )
    stopping = "Training stops when the loss on the validation period stops falling."
    blend = "Each blend's half-life and weights are fitted on the last periods of the log."
    recall = "".join(_blend(*each) for each in (report.get("recall") or {}).items())
    return section("How the click model was trained", stopping, body) + section(
        "How recall was trained", blend, recall
    )


def _blend(axis: str, report: Row) -> str:
    rest = dict(report)
    weights = [(row["signal"], row["weight"]) for row in rest.pop("weights", []) if row["weight"]]
    half_lives = table("Half-lives tried", rest.pop("half_lives", []))
    return outline(f"By {axis}", rest) + side_by_side(bar_chart("Signals", weights), half_lives)
