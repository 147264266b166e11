"""The command tree."""

import typer

from freshrank.cli import (
    archive,
    catalog,
    compare,
    data,
    dead_letters,
    demo,
    doctor,
    evaluation,
    experiments,
    learning,
    live,
    models,
    schema,
    simulate,
    stack,
    training,
    users,
)

app = typer.Typer(
    name="freshrank",
    help="Recommends ads or products from what a user did a moment ago.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for group in (
    demo,
    stack,
    doctor,
    simulate,
    data,
    training,
    evaluation,
    compare,
    models,
    live,
    users,
    catalog,
    learning,
    experiments,
    archive,
    dead_letters,
    schema,
):
    app.add_typer(group.app)
