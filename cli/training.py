"""`train`."""

from typing import Annotated

import typer

from freshrank.cli.common import Context, command
from freshrank.cli.stack import with_spark

app = typer.Typer()


@app.command()
@command
def train(
    context: Context,
    directory: Annotated[str, typer.Argument(metavar="DIR", help="The folder of tables.")],
) -> None:
    """Build a model version. It goes live unless it validates worse than the live one."""
    from freshrank.offline.train import train

    published, report = train(directory, with_spark(context.settings))
    record = {"version": published.version, "live": published.live, "reason": published.reason}
    state = "is live" if published.live else "is saved, but not live"
    context.emit(record | {"report": report}, f"Model {published.version} {state}.")
