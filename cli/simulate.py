"""The `simulate` command."""

from typing import Annotated, Literal

import typer

from freshrank.cli.common import Context, command

app = typer.Typer()


@app.command()
@command
def simulate(
    context: Context,
    directory: Annotated[str, typer.Argument(metavar="DIR", help="The folder to write to.")],
    users: Annotated[int, typer.Option(help="How many users; the real data has 1141729.")] = 2_000,
    seed: Annotated[int, typer.Option(help="The same seed gives the same bytes.")] = 0,
    ads: Annotated[
        int | None, typer.Option(help="How many ads; by default it grows with --users to 846811.")
    ] = None,
    events_per_user: Annotated[float, typer.Option(help="Mean behaviour events a user.")] = 636,
    format: Annotated[
        Literal["csv", "csv.gz", "parquet"], typer.Option(help="Format of the four tables.")
    ] = "csv",
    string_ids: Annotated[
        bool, typer.Option("--string-ids", help="Write ids as text, such as u17 and ad204.")
    ] = False,
) -> None:
    """Write a simulated dataset: behaviour, impressions, ads and profiles."""
    from freshrank.producers import simulator

    manifest = simulator.simulate(
        directory,
        users=users,
        seed=seed,
        ads=ads,
        events_per_user=events_per_user,
        format=format,
        string_ids=string_ids,
    )
    lines = [f"{rows:>13,} rows  {name}.{format}" for name, rows in manifest.rows.items()]
    context.emit(
        {"directory": directory, "parameters": manifest.parameters, "rows": manifest.rows},
        "\n".join([f"Wrote simulated data to {directory}", *lines]),
    )
