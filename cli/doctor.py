"""`doctor` and `init`."""

from collections import Counter
from pathlib import Path
from typing import Annotated

import typer
from msgspec.structs import replace

from freshrank.cli.common import Context, command
from freshrank.cli.stack import with_services
from freshrank.schemas.errors import UserError
from freshrank.stores.logs import Redactor
from freshrank.stores.settings_file import DEFAULT_FILE

app = typer.Typer()


@app.command()
@command
def doctor(
    context: Context,
    strict: Annotated[bool, typer.Option("--strict", help="Exit with 1 on a warning too.")] = False,
) -> None:
    """Check Java, Kafka, Redis, the model and the processes, and say how to mend each."""
    from freshrank.deploy.doctor import examine

    redact, tally = Redactor(context.settings), Counter[str]()
    for finding in examine(with_services(context.settings)):
        tally[finding.status] += 1
        found = replace(finding, detail=redact(finding.detail), cure=redact(finding.cure))
        cure = f"\n{'':<20}{found.cure}" if found.cure else ""
        context.emit(found, f"{found.status:<6}{found.check:<14}{found.detail}{cure}")
    if not context.json:
        print(f"\n{tally['ok']} ok, {tally['warn']} to look at, {tally['fail']} to mend.")
    if tally["fail"] or (strict and tally["warn"]):
        raise typer.Exit(1)


@app.command()
@command
def init(
    context: Context,
    directory: Annotated[str, typer.Argument(metavar="DIR", help="The folder of your data.")],
    output: Annotated[Path, typer.Option(help="The file to write.")] = DEFAULT_FILE,
    force: Annotated[bool, typer.Option("--force", help="Replace an existing file.")] = False,
) -> None:
    """Write a commented freshrank.toml for a folder of your own data."""
    import shlex

    from freshrank.offline.onboarding import draft_settings, render

    if output.exists() and not force:
        raise UserError(f"{output} exists. Add --force to replace it, or give another --output.")
    draft = draft_settings(directory, context.settings)
    try:
        output.touch(mode=0o600)  # it is where passwords will go
        output.write_text(render(draft), encoding="utf-8")
    except OSError as error:
        raise UserError(f"Cannot write {output}: {error.strerror}.") from None
    flags = [] if output == DEFAULT_FILE else ["--config", str(output)]
    train = shlex.join(["freshrank", "train", directory, *flags])
    lines = [f"Wrote {output}."]
    lines += [f"  {table.kind:<13}{table.file}" for table in draft.tables]
    lines += [f"CHECK: {note}" for note in draft.checks]
    lines += [f"TODO: {note}" for note in draft.todos]
    lines += [
        f"Settle each TODO in the file, then run: {train}" if draft.todos else f"Next: {train}"
    ]
    record = {
        "file": str(output),
        "tables": {it.kind: {"file": it.file, "columns": it.columns} for it in draft.tables},
        "aliases": draft.behaviors.aliases,
        "checks": draft.checks,
        "todos": draft.todos,
    }
    context.emit(record, "\n".join(lines))
