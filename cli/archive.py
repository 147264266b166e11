"""`archive`."""

import typer

app = typer.Typer()
