"""`evaluate` and `export`."""

from datetime import datetime
from typing import TYPE_CHECKING, Annotated

import typer

from freshrank.cli.common import Context, command
from freshrank.cli.stack import Service, with_deployment, with_spark
from freshrank.cli.training import Directory, Ranker, Split
from freshrank.schemas.messages import MAX_ITEMS
from freshrank.stores.home import home_folder

if TYPE_CHECKING:
    from freshrank.offline.evaluation.results import Outcome

app = typer.Typer()

Report = Annotated[
    str | None,
    typer.Option(metavar="FILE", help="Where the HTML report goes. Default: under the home."),
]


@app.command()
@command
def evaluate(
    context: Context,
    directory: Directory = None,
    split: Split = None,
    ranker: Ranker = None,
    predictions: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="Write each test impression's click rate, as CSV."),
    ] = None,
    report: Report = None,
) -> None:
    """Train before TIME and test from TIME on, against baselines. Publishes no version."""
    from freshrank.offline.evaluation import evaluation_page
    from freshrank.offline.evaluation.run import evaluate
    from freshrank.offline.outputs import replacing

    report = report_file(context, report, "evaluation")
    directory = directory or context.settings.archive_uri
    result = evaluate(directory, with_spark(context.settings), split, ranker, predictions)
    with replacing(report) as output:
        output.write(evaluation_page(result).encode())
    show(context, result, [], report=report, predictions=predictions)


@app.command()
@command
def export(
    context: Context,
    to: Annotated[str, typer.Option(metavar="FILE.parquet|redis", help="Where the lists go.")],
    directory: Annotated[
        str | None,
        typer.Argument(metavar="[DIR]", help="The folder of tables. Default: the states in Redis."),
    ] = None,
    count: Annotated[
        int, typer.Option("-n", metavar="N", min=1, max=MAX_ITEMS, help="Ads for each user.")
    ] = 10,
) -> None:
    """Write every user's top N by the live model, for mail or as the workers' fallback."""
    from freshrank.offline.export import REDIS, export
    from freshrank.stores.kafka import FOLLOWED

    needed: list[Service] = ["redis"] if to == REDIS or not directory else []
    settings = with_deployment(context.settings, *needed, reads=FOLLOWED)
    done = export(directory, to, count, with_spark(settings))
    text = f"Wrote the top {count} of {done.users:,} users to {to}, by model {done.model}."
    if done.score == "interest":
        text += " It has learnt no clicks, so `ctr` is an interest score, not a click rate."
    if not settings.redis.url:
        text += " Redis is not running, so users who were forgotten there are not left out."
    context.emit(done, text)


def report_file(context: Context, given: str | None, kind: str) -> str:
    from freshrank.offline.outputs import check_writable

    name = f"{kind}-{datetime.now():%Y%m%d-%H%M%S}.html"
    file = given or str(home_folder(context.settings.home_path, "reports") / name)
    check_writable(file)
    return file


def show(context: Context, result: "Outcome", legends: list[str], **files: str | None) -> None:
    """Prints the results, and then the names of the files that were written."""
    from freshrank.offline.evaluation.wording import SIMULATED, as_text

    simulated = {"simulated": result.simulated}
    if context.json:
        for record in result.records():
            context.emit(record | simulated, "")
    lines = [result.summary, *[SIMULATED] * result.simulated]
    grids = (*result.click_grids(), *result.recall_grids())
    lines += [f"\n{title}\n{as_text(rows)}" for title, rows in grids]
    lines += ["\n± is half the width of a 95% interval over users.", *legends, *result.notes]
    lines += [f"{name.title()}: {file}" for name, file in files.items() if file]
    summary = {"kind": "summary", "split": result.split, **simulated, "notes": result.notes}
    context.emit(summary | files, "\n".join(lines))
