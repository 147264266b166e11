"""`catalog` and `profiles`."""

import typer

app = typer.Typer()
