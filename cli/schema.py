"""`schema`."""

from typing import Annotated

import msgspec
import typer

from freshrank.cli.common import Context, command
from freshrank.schemas.errors import UserError
from freshrank.schemas.registry import MESSAGES, json_schema

app = typer.Typer()


@app.command()
@command
def schema(
    context: Context, message: Annotated[str, typer.Argument(help=", ".join(MESSAGES))]
) -> None:
    """Print a message's JSON Schema."""
    if message not in MESSAGES:
        raise UserError(f"There is no message `{message}`. Choose from {', '.join(MESSAGES)}.")
    document = json_schema(message)
    context.emit(document, msgspec.json.format(msgspec.json.encode(document).decode()))
