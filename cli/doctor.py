"""`doctor` and `init`."""

import typer

app = typer.Typer()
