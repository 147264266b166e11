"""`compare`."""

from collections.abc import Sequence
from typing import Annotated

import typer

from freshrank.cli.common import Context, command
from freshrank.cli.evaluation import Report, report_file, show
from freshrank.cli.stack import with_spark
from freshrank.cli.training import Directory, Split
from freshrank.schemas.settings.ranker import DEEP, RANKERS
from freshrank.schemas.settings.training import SOURCE_NAMES

app = typer.Typer()


def _named(options: list[str] | None, every: Sequence[str]) -> list[str]:
    names = [name.strip() for name in ",".join(options or ()).split(",") if name.strip()]
    return list(every) if "all" in names else names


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
    sources: Annotated[
        list[str] | None,
        typer.Option(
            "--sources",
            "--source",
            metavar="NAME,...",
            help=f"Recall sources: any of {', '.join(SOURCE_NAMES)}, or all, which is the default.",
        ),
    ] = None,
    report: Report = None,
) -> None:
    """Train several models on one split, and compare their quality and cost. Publishes none.

    With only --rankers or only --sources, the other kind is left out.
    """
    from freshrank.offline.evaluation.comparison import compare
    from freshrank.offline.evaluation.standings import comparison_page
    from freshrank.offline.outputs import replacing

    settings, report = context.settings, report_file(context, report, "comparison")
    chosen = _named(rankers, RANKERS), _named(sources, SOURCE_NAMES)
    if not any(chosen):
        chosen = [name for name in RANKERS if name not in DEEP], list(SOURCE_NAMES)
    result = compare(directory or settings.archive_uri, with_spark(settings), *chosen, split)
    with replacing(report) as output:
        output.write(comparison_page(result).encode())
    show(context, result, result.legends(), report=report)
