"""`train`."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from freshrank.cli.common import Context, command
from freshrank.cli.stack import with_spark
from freshrank.schemas.settings.ranker import RANKERS

if TYPE_CHECKING:
    from freshrank.stores.models import Published

app = typer.Typer()

Directory = Annotated[
    str | None,
    typer.Argument(metavar="[DIR]", help="The folder of tables. Default: the archive."),
]
Split = Annotated[
    str | None,
    typer.Option(metavar="TIME", help="Unix seconds or an ISO date. Default: the last day."),
]
Ranker = Annotated[
    str | None,
    typer.Option(metavar="NAME", help=f"{', '.join(RANKERS)} or textbook. Default: ranker.name."),
]


@app.command()
@command
def train(
    context: Context,
    directory: Directory = None,
    ranker: Ranker = None,
) -> None:
    """Build a model version. It goes live unless it validates worse than the live one."""
    from freshrank.offline.train import train

    settings = context.settings
    published, report = train(directory or settings.archive_uri, with_spark(settings), ranker)
    record = {"version": published.version, "live": published.live, "reason": published.reason}
    context.emit(record | {"report": report}, _summary(published, report))


def _summary(published: "Published", report: dict[str, Any]) -> str:
    lines = [
        f"{axis.title()} recall@10: {found['recall']:.3f} "
        f"(the reference score: {found['reference']:.3f})"
        for axis, found in report["recall"].items()
        if "recall" in found
    ]
    clicks = report["validation"]
    if clicks.get("auc") is not None:
        rankers = [*report["ctr"]["rankers"], {**report["ctr"], "name": "lr"}]
        lines += [
            f"Clicks by {each['name']}: AUC {each['validation']['auc']:.4f}, "
            f"log loss {each['validation']['log_loss']:.4f}"
            for each in rankers
        ]
    if lines:
        heading = f"On the validation period{' of simulated data' * report['simulated']}:"
        lines = [heading, *(f"  {line}" for line in lines)]
    if "ctr" not in report:
        lines += ["With no impression log, scores are interest, not learned click rates."]
    state = "is live" if published.live else "is saved but not live"
    lines += [f"Model {published.version} {state}, because {published.reason}."]
    if not published.live:
        lines += [f"To use it anyway: freshrank models promote {published.version}"]
    return "\n".join(lines)
