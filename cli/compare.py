"""`compare`."""

from typing import Annotated

import typer

from freshrank.cli.common import Context, command
from freshrank.cli.evaluation import Report, print_grids, report_file
from freshrank.cli.stack import with_spark
from freshrank.cli.training import Directory, Split
from freshrank.schemas.settings.ranker import DEEP, RANKERS

app = typer.Typer()


@app.command()
@command
def compare(
    context: Context,
    directory: Directory = None,
    split: Split = None,
    rankers: Annotated[
        list[str] | None,
        typer.Option(
            "--rankers",
            "--ranker",
            metavar="NAME,...",
            help=f"Any of {', '.join(RANKERS)}, or all. Default: those that need no PyTorch.",
        ),
    ] = None,
    report: Report = None,
) -> None:
    """Train several models on one split, and compare their quality and cost. Publishes none."""
    from freshrank.offline.evaluation.comparison import compare
    from freshrank.offline.evaluation.standings import COSTS, comparison_page
    from freshrank.offline.outputs import replacing

    settings, report = context.settings, report_file(context, report, "comparison")
    names = [name.strip() for name in ",".join(rankers or ()).split(",") if name.strip()]
    names = list(RANKERS) if "all" in names else names or [n for n in RANKERS if n not in DEEP]
    result = compare(directory or settings.archive_uri, with_spark(settings), names, split)
    with replacing(report) as output:
        output.write(comparison_page(result).encode())
    if context.json:
        for record in result.records():
            context.emit(record, "")
    else:
        grids = [*result.ranker_grids(), *result.recall_grids()]
        print_grids(result.summary, result.simulated, grids)
    summary = {"kind": "summary", "split": result.split, "simulated": result.simulated}
    context.emit(
        summary | {"notes": result.notes, "report": report},
        "\n".join([*[COSTS] * bool(result.rankers), *result.notes, f"Plots: {report}"]),
    )
