"""An evaluation's results, and the tables that they make."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, NamedTuple

from freshrank.offline.evaluation.wording import Row, moment


class Grid(NamedTuple):
    title: str
    rows: list[Row]


@dataclass(frozen=True)
class Outcome(ABC):
    """What a test on one split found. Everything is in JSON's types."""

    split: int
    simulated: bool
    fingerprint: str
    notes: list[str]  # what could not be tested, and why

    @property
    def summary(self) -> str:
        return f"Trained before {moment(self.split)} ({self.split}), and tested from then on."

    @property
    def subtitle(self) -> str:
        return " ".join([self.summary, f"Data fingerprint {self.fingerprint}.", *self.notes])

    @abstractmethod
    def records(self) -> list[Row]:
        """The lines of --json."""

    @abstractmethod
    def click_grids(self) -> list[Grid]: ...

    @abstractmethod
    def recall_grids(self) -> list[Grid]: ...


@dataclass(frozen=True)
class Evaluation(Outcome):
    clicks: list[Row]  # ClickScores, the chosen ranker's first
    curves: dict[str, Row]  # Curves by method
    recall: dict[str, Row]  # by axis, from offline.recall.evaluation
    training: dict[str, Any]  # the report of the model that was tested

    def records(self) -> list[Row]:
        lines = list(self.clicks)
        for axis, found in self.recall.items():
            shared = {"kind": "recall", "axis": axis, "k": found["k"], "users": found["users"]}
            lines += [shared | row for row in _by_method(found)]
            lines.append({"kind": "next-event", "axis": axis, **found["next_event"]})
        return lines

    def click_grids(self) -> list[Grid]:
        if not self.clicks:
            return []
        first = self.clicks[0]
        rates = ("method", "auc", "auc_difference", "user_auc", "log_loss", "calibration")
        decisions = ("method", "precision", "recall", "f1", "average_precision")
        return [
            Grid(
                f"Click rates of {first['impressions']:,} impressions, {first['users']:,} users",
                [{name: row[name] for name in rates} for row in self.clicks],
            ),
            Grid(
                f"Calling it a click above {first['threshold']:.2%}, the training click rate",
                [{name: row[name] for name in decisions} for row in self.clicks],
            ),
        ]

    def recall_grids(self) -> list[Grid]:
        grids = [
            Grid(f"Top {found['k']} by {axis}, {found['users']:,} users", _by_method(found))
            for axis, found in self.recall.items()
        ]
        events = [{"axis": axis, **found["next_event"]} for axis, found in self.recall.items()]
        title = "Next-event hit rate, with live state and with frozen state"
        return [*grids, Grid(title, events)] if events else grids


def _by_method(found: Row) -> list[Row]:
    return [{"method": method, **scores} for method, scores in found["methods"].items()]
