"""`dead-letters list` and `dead-letters resend`."""

import msgspec
import typer

from freshrank.cli.common import Context, command
from freshrank.cli.stack import with_deployment
from freshrank.schemas.errors import UserError

app = typer.Typer(name="dead-letters", help="Lines that the stream refused.", no_args_is_help=True)


@app.command("list")
@command
def list_(context: Context) -> None:
    """List the lines that have not been sent again, with origin and reason."""
    from kafka.errors import KafkaError

    from freshrank.stores.dead_letters import TOPICS_READ, waiting_letters
    from freshrank.stores.progress import stderr

    settings, count = with_deployment(context.settings, "kafka", reads=TOPICS_READ), 0
    try:
        for letter in waiting_letters(settings):
            count += 1
            text = letter.value.decode(errors="replace")
            origin = f"{letter.topic} partition {letter.partition} offset {letter.offset}"
            context.emit(
                msgspec.to_builtins(letter) | {"text": text},
                f"{origin} line {letter.line}: {letter.reason!r}\n  {text[:200]!r}",
            )
    except KafkaError as error:
        raise UserError(
            f"The list is not whole ({error}). Check that Kafka runs, and lets this user read."
        ) from None
    stderr.print(f"{count:,} dead letters.")


@app.command()
@command
def resend(context: Context) -> None:
    """Send the listed lines back to their topics, each once, when the cause is mended."""
    from freshrank.stores import dead_letters

    settings = with_deployment(context.settings, "kafka", reads=dead_letters.TOPICS_READ)
    sent, skipped = dead_letters.resend(settings)
    text = f"Sent {sent:,} lines again."
    if skipped:
        text += (
            f" {skipped:,} were closed but not sent: lines not kept whole, or changes to "
            "ads or profiles, which could override newer ones. Send those anew."
        )
    context.emit({"resent": sent, "skipped": skipped}, text)
