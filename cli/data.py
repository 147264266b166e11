"""`profile` and `replay`."""

from contextlib import ExitStack
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated

import typer

from freshrank.cli.common import Context, command
from freshrank.cli.stack import with_deployment

if TYPE_CHECKING:
    from freshrank.offline.profile import Column, TableProfile

app = typer.Typer()


@app.command()
@command
def profile(
    context: Context,
    directory: Annotated[str, typer.Argument(metavar="DIR", help="The folder of tables.")],
) -> None:
    """Check a dataset: rejected rows, missing values, time ranges and join coverage."""
    from freshrank.offline import profile
    from freshrank.stores.tables import ingest

    for table in profile.profile(ingest(directory, context.settings), context.settings):
        context.emit(table, _describe(table))


@app.command()
@command
def replay(
    context: Context,
    file: Annotated[str, typer.Argument(help="A log of behaviour or impressions.")],
    speed: Annotated[
        float | None,
        typer.Option(metavar="X", help="Follow the log's clock, X times faster."),
    ] = None,
    keyed: Annotated[
        bool, typer.Option("--keyed", help="One row a record, keyed by user, as with --speed.")
    ] = False,
    again: Annotated[
        bool, typer.Option("--again", help="Send every row, even those that were sent before.")
    ] = False,
    metrics_port: Annotated[
        int, typer.Option(min=0, max=65535, help="Of /metrics, with --speed. 0 takes a free one.")
    ] = 0,
) -> None:
    """Publish a log to Kafka in event-time order. Run it again to resume."""
    from freshrank.producers.replay import replay
    from freshrank.stores.tables import ingest_file

    settings = with_deployment(context.settings, "kafka", may_begin=True)
    table = ingest_file(file, settings)
    with ExitStack() as running:
        if speed:
            from freshrank.cli.monitoring import exposing_metrics

            running.enter_context(exposing_metrics(settings, "replay", metrics_port))
        done = replay(table, settings, speed, packed=not keyed, again=again)
    rows = "impressions" if table.kind == "impressions" else "events"
    text = f"Sent {done.sent:,} {rows} to {done.topic} in {done.seconds:.1f} s."
    if not done.sent:
        text = (
            f"All {done.total:,} {rows} were already sent to {done.topic}, so nothing was sent. "
            "Use --again to send them a second time."
        )
    elif done.already_sent:
        text += f" The other {done.already_sent:,} were sent before."
    context.emit(done, text)


def _describe(table: "TableProfile") -> str:
    title = f"{table.table}{' (simulated)' * table.simulated}: {table.rows:,} rows"
    lines = [f"{title}, {table.rejected:,} rejected", f"  {'':<22}{'missing':>8}{'distinct':>12}"]
    for name, column in table.columns.items():
        share = column.missing / table.rows
        lines += [
            f"  {name:<22}{share:>8.1%}{column.distinct:>12,}  {_detail(name, column)}".rstrip()
        ]
    lines += [
        f"  {join.column} found in {join.to}: {join.rows:.1%} of rows, {join.ids:.1%} of ids"
        for join in table.joins
    ]
    return "\n".join(lines) + "\n"


def _detail(name: str, column: "Column") -> str:
    if column.counts:
        total = sum(column.counts.values())
        return ", ".join(f"{value} {count / total:.2%}" for value, count in column.counts.items())
    if not column.range:
        return ""
    if name == "price":
        return "{0:,.2f} to {4:,.2f}, median {2:,.2f}".format(*column.range)
    least, low, _, high, most = (
        f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M}" for seconds in column.range
    )
    return f"{least} to {most} UTC\n{'':<46}{low} to {high} for the middle 98%"
