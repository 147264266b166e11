"""How results read, in the terminal and on the page alike."""

from datetime import UTC, datetime
from typing import Any

Row = dict[str, Any]

SIMULATED = "Simulated data: these figures say nothing about how real users behave."
_LABELS = {
    "auc": "AUC",
    "user_auc": "per-user AUC",
    "auc_difference": "AUC less ours",
    "ndcg": "NDCG",
    "f1": "F1",
    "new_recall": "recall of new",
    "new_lift": "times implicit's",
    "over_lr": "AUC over lr",
    "over_gbdt": "AUC over gbdt",
    "train_seconds": "training CPU s",
    "kilobytes": "size, kB",
    "serve_microseconds": "serving µs",
}


def label(name: str) -> str:
    return _LABELS.get(name, name.replace("_", " "))


def moment(seconds: int) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M} UTC"


def is_estimate(value: object) -> bool:
    return isinstance(value, dict) and value.keys() == {"value", "low", "high"}


def figure(value: Any) -> tuple[str, str]:
    """A value as text, and its interval if it has one."""
    if is_estimate(value):
        known = value["low"] is not None
        interval = f"{value['low']:.4f} to {value['high']:.4f}" if known else ""
        return "-" if value["value"] is None else f"{value['value']:.4f}", interval
    match value:
        case None:
            return "-", ""
        case bool():
            return "yes" if value else "no", ""
        case int():
            return f"{value:,}", ""
        case float():
            fixed = 0.001 <= abs(value) < 10 or value == 0
            return f"{value:.4f}" if fixed else f"{value:,.6g}", ""
        case list():
            return ", ".join(figure(each)[0] for each in value), ""
    return str(value), ""


def columns(rows: list[Row]) -> list[str]:
    return list(dict.fromkeys(name for row in rows for name in row))


def as_text(rows: list[Row]) -> str:
    """A table in aligned columns."""

    def cell(value: Any) -> str:
        text, interval = figure(value)
        return f"{text} ±{(value['high'] - value['low']) / 2:.4f}" if interval else text

    names = columns(rows)
    lines = [[label(name) for name in names], *([cell(r.get(n)) for n in names] for r in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(["", *map(str.ljust, line, widths)]).rstrip() for line in lines)
