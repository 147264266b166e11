"""`evaluate` and `export`."""

from datetime import datetime
from typing import TYPE_CHECKING, Annotated

import typer

from freshrank.cli.common import Context, command
from freshrank.cli.stack import with_services, with_spark
from freshrank.schemas.messages import MAX_ITEMS
from freshrank.stores.home import home_folder

if TYPE_CHECKING:
    from freshrank.offline.evaluation.results import Evaluation

app = typer.Typer()


@app.command()
@command
def evaluate(
    context: Context,
    directory: Annotated[str, typer.Argument(metavar="DIR", help="The folder of tables.")],
    split: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="Unix seconds or an ISO date. Default: the last day."),
    ] = None,
    ranker: Annotated[str | None, typer.Option(metavar="NAME", help="lr or textbook.")] = None,
    predictions: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="Write each test impression's click rate, as CSV."),
    ] = None,
    report: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="Where the HTML report goes. Default: under the home."),
    ] = None,
) -> None:
    """Train before TIME and test from TIME on, against baselines. Publishes no version."""
    from freshrank.offline.evaluation import evaluation_page
    from freshrank.offline.evaluation.run import evaluate
    from freshrank.offline.outputs import check_writable, replacing

    name = f"evaluation-{datetime.now():%Y%m%d-%H%M%S}.html"
    report = report or str(home_folder(context.settings.home_path, "reports") / name)
    check_writable(report)
    result = evaluate(directory, with_spark(context.settings), split, ranker, predictions)
    with replacing(report) as output:
        output.write(evaluation_page(result).encode())
    if context.json:
        for record in result.records():
            context.emit(record, "")
    else:
        _print_tables(result)
    files = {"report": report, "predictions": predictions}
    context.emit(
        {"kind": "summary", "split": result.split, "simulated": result.simulated}
        | {"notes": result.notes, **files},
        "\n".join([*result.notes, *(f"{k.title()}: {file}" for k, file in files.items() if file)]),
    )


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

    settings = with_services(context.settings)
    if to == REDIS or not directory:
        settings = with_services(settings, "redis")
    done = export(directory, to, count, with_spark(settings))
    text = f"Wrote the top {count} of {done.users:,} users to {to}, by model {done.model}."
    if done.score == "interest":
        text += " It has learnt no clicks, so `ctr` is an interest score, not a click rate."
    if not settings.redis.url:
        text += " Redis is not running, so users who were forgotten there are not left out."
    context.emit(done, text)


def _print_tables(result: "Evaluation") -> None:
    from freshrank.offline.evaluation.wording import SIMULATED, as_text

    print(result.summary)
    if result.simulated:
        print(SIMULATED)
    for title, rows in (*result.click_grids(), *result.recall_grids()):
        print(f"\n{title}\n{as_text(rows)}")
    print("\n± is half the width of a 95% interval over users.")
