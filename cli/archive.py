"""`archive`."""

from collections import Counter
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated

import typer

from freshrank.cli.common import Context, command
from freshrank.cli.stack import with_deployment, with_spark
from freshrank.schemas.errors import UserError
from freshrank.schemas.settings import Settings

if TYPE_CHECKING:
    from freshrank.schemas.archive import Manifest
    from freshrank.streaming.archive.run import Commit

app = typer.Typer()


@app.command()
@command
def archive(
    context: Context,
    show: Annotated[bool, typer.Option("--show", help="Only say what the archive holds.")] = False,
) -> None:
    """Copy the events and feedback so far to the Parquet archive that `train` reads."""
    from freshrank.stores.archive import TABLES, Archive
    from freshrank.stores.files import storage_errors

    folder = Archive(context.settings.archive_uri)
    with storage_errors(folder.place):
        manifest = folder.latest() if show else _catch_up(context.settings)
    if manifest is None:
        raise UserError(f"Nothing is archived in {folder.place} yet. Run `freshrank archive`.")
    rows = Counter(dict.fromkeys(TABLES, 0))
    for part in manifest.parts:
        rows[part.table] += part.rows
    size, gaps = sum(part.bytes for part in manifest.parts), list(map(str, manifest.gaps))
    files = {
        table: [f"{folder.place}/{part.name}" for part in manifest.parts_of(table)]
        for table in TABLES
    }
    lines = [
        f"{folder.place}: {len(manifest.parts):,} files, {size / 1e6:,.1f} MB",
        *(f"  {table:<10}{count:>14,} rows" for table, count in rows.items()),
        *(f"Gap: {gap}" for gap in gaps),
    ]
    if manifest.caught_up:
        moment = datetime.fromtimestamp(manifest.caught_up, UTC)
        lines += [f"Up to date as of {moment:%Y-%m-%d %H:%M} UTC."]
    record = {"path": folder.place, "caught_up": manifest.caught_up or None, "rows": dict(rows)}
    context.emit(
        record | {"bytes": size, "gaps": gaps, "files": files},
        "\n".join([*lines, f"To train on it: freshrank train {folder.place}"]),
    )


def _catch_up(settings: Settings) -> "Manifest":
    from freshrank.stores.progress import progress
    from freshrank.stores.spark import spark_session
    from freshrank.streaming.archive import Archiver

    settings = with_spark(with_deployment(settings, "kafka"), kafka=True)
    with progress("Archiving records") as advance, spark_session(settings, "archive") as spark:

        def going_on(commit: "Commit") -> bool:
            advance(commit.records)
            return True

        return Archiver(settings).catch_up(spark, spark.sparkContext.defaultParallelism, going_on)


def erase_from_archive(settings: Settings) -> None:
    """Applies the erasures so far, if there is an archive."""
    from freshrank.stores.archive import Archive
    from freshrank.stores.files import storage_errors
    from freshrank.stores.tables.copies import delete_abandoned_copies

    with storage_errors(settings.work_uri):
        delete_abandoned_copies(settings)
    folder = Archive(settings.archive_uri)
    with storage_errors(folder.place):
        if not folder.is_begun():
            return
    from freshrank.stores.progress import progress
    from freshrank.stores.spark import spark_session
    from freshrank.streaming.archive import Archiver

    settings = with_spark(settings)
    with progress("Erasing from the archive"), spark_session(settings, "archive") as spark:
        Archiver(settings).apply_erasures(spark)
