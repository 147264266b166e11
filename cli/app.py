"""The command tree."""

import typer

from freshrank.cli import data, demo, live, models, simulate, stack, training

app = typer.Typer(
    name="freshrank",
    help="Recommends ads or products from what a user did a moment ago.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for group in (demo, stack, simulate, data, training, models, live):
    app.add_typer(group.app)
