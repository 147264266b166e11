"""A comparison's results, as tables and as a page with plots."""

from dataclasses import dataclass

from freshrank.offline.evaluation.charts import bar_chart, interval_chart
from freshrank.offline.evaluation.markup import page, section, side_by_side, table
from freshrank.offline.evaluation.results import Grid, Outcome
from freshrank.offline.evaluation.wording import Row, label

RIVALS = ("lr", "gbdt")  # each method's AUC is set against theirs, on the same users
_COSTS = (
    "Training time, size and serving cost are what a ranker adds to lr, which picks the ads that "
    "it ranks. Serving cost is the CPU time of one request."
)
_RECALL = (
    "Recall is the share of what a user touched in the test period that was in their top ten. "
    "Recall of new is the same among what they had never touched. A source's row is the blend "
    "with that source alone. Serving cost is the CPU time of ordering one user's keys."
)
_COST_NAMES = ("train_seconds", "kilobytes", "serve_microseconds")


@dataclass(frozen=True)
class Comparison(Outcome):
    rankers: list[Row]  # best first, among the yardsticks, which have no costs
    recall: list[Row]  # by axis and source

    def legends(self) -> list[str]:
        return [text for text, rows in ((_COSTS, self.rankers), (_RECALL, self.recall)) if rows]

    def records(self) -> list[Row]:
        return [*self.rankers, *self.recall]

    def click_grids(self) -> list[Grid]:
        if not self.rankers:
            return []
        rivals = [row["method"] for row in self.rankers if row["method"] in RIVALS]
        rows = [
            {"method": row["method"], "auc": row["auc"]}
            | {f"over_{name}": row["auc_over"].get(name) for name in RIVALS if name in rivals}
            | {"log_loss": row["log_loss"], **_costs(row)}
            for row in self.rankers
        ]
        first = self.rankers[0]
        return [Grid(f"{first['impressions']:,} impressions of {first['users']:,} users", rows)]

    def recall_grids(self) -> list[Grid]:
        grids: dict[str, Grid] = {}
        for row in self.recall:
            title = f"Recall by {row['axis']}, {row['users']:,} users"
            scores = {name: row[name] for name in ("method", "recall", "new_recall", "new_lift")}
            grids.setdefault(row["axis"], Grid(title, [])).rows.append(scores | _costs(row))
        return list(grids.values())


def _costs(row: Row) -> Row:
    """As whole numbers, since they vary from run to run by more than that."""
    size = row["bytes"] / 1000 if "bytes" in row else None
    costs = (row.get("train_seconds"), size, row.get("serve_microseconds"))
    return {
        name: None if cost is None else round(cost)
        for name, cost in zip(_COST_NAMES, costs, strict=True)
    }


def comparison_page(result: Comparison) -> str:
    rankers = "".join(_drawn(grid, ("auc", "over_lr")) for grid in result.click_grids())
    recall = "".join(_drawn(grid, ("recall", "new_recall")) for grid in result.recall_grids())
    intervals = "Lines and small figures are 95% intervals over users."
    body = section("Rankers", f"{intervals} {_COSTS}", rankers)
    body += section("Recall sources", f"{intervals} {_RECALL}", recall)
    return page("Comparison", result.subtitle, result.simulated, body)


def _drawn(grid: Grid, metrics: tuple[str, str]) -> str:
    def column(name: str) -> Row:
        return {row["method"]: row[name] for row in grid.rows if row[name] is not None}

    # A lead of a yardstick would dwarf those that the choice turns on.
    models = column("kilobytes")
    leads = {
        name: lead
        for name, lead in column(metrics[1]).items()
        if name in models or not metrics[1].startswith("over_")
    }
    quality = side_by_side(
        interval_chart(label(metrics[0]), column(metrics[0])),
        interval_chart(label(metrics[1]), leads),
    )
    costs = (bar_chart(label(name), list(column(name).items()), ",") for name in _COST_NAMES)
    return quality + side_by_side(*costs) + table(*grid)
