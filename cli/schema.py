"""`schema`."""

from typing import Annotated

import msgspec
import typer

from freshrank.cli.common import Context, command
from freshrank.schemas.asyncapi import asyncapi
from freshrank.schemas.errors import UserError
from freshrank.schemas.registry import MESSAGES, json_schema

app = typer.Typer()
_NAMES = ", ".join([*MESSAGES, "asyncapi"])


@app.command()
@command
def schema(context: Context, name: Annotated[str, typer.Argument(help=_NAMES)]) -> None:
    """Print a message's JSON Schema, or the topics' AsyncAPI document."""
    if name == "asyncapi":
        document = asyncapi(context.settings.kafka.topic_prefix)
    elif name in MESSAGES:
        document = json_schema(name)
    else:
        raise UserError(f"There is no message `{name}`. Choose from {_NAMES}.")
    context.emit(document, msgspec.json.format(msgspec.json.encode(document).decode()))
