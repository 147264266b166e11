"""`demo`."""

from typing import Annotated

import typer

from freshrank.cli.common import Context, command

app = typer.Typer()


@app.command()
@command
def demo(
    context: Context,
    directory: Annotated[
        str | None, typer.Argument(metavar="[DIR]", help="Your tables. Default: simulated ones.")
    ] = None,
    check: Annotated[bool, typer.Option("--check", help="Verify, clean up and exit.")] = False,
) -> None:
    """Run the whole pipeline, and show an event changing a user's recommendations."""
    from freshrank.cli.demo.run import run_demo

    run_demo(context, directory, check)
