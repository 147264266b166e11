"""Converts one source, a file or a folder of parts, to a table."""

from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from freshrank.schemas.errors import UserError
from freshrank.schemas.settings import Settings
from freshrank.stores.progress import progress
from freshrank.stores.tables import delimited, structured, text
from freshrank.stores.tables.layouts import Layout
from freshrank.stores.tables.rows import Checked, RowChecker
from freshrank.stores.tables.sources import FORMATS, File, Job
from freshrank.stores.tables.store import PART_ROWS, even_pieces, write_parts
from freshrank.stores.tables.table import Table
from freshrank.stores.tables.tally import Fingerprint, Tally
from freshrank.stores.tables.threads import in_order


def convert(
    source: str,
    files: list[File],
    true_ctr: File | None,
    layout: Layout,
    settings: Settings,
    folder: str,
) -> Table:
    name = source.rpartition("/")[2]
    tally = Tally(name, f"{folder}/rejected.jsonl", settings.data.max_rejected)
    fingerprint = Fingerprint(layout.schema)
    size = sum(file.info.size for file in files)
    duplicates = 0
    with progress(f"Reading {name}", size) as advance, closing(tally):

        def accepted() -> Iterator[pa.Table]:
            rates = _read_rates(true_ctr) if true_ctr else None
            for checked in _checked(files, layout, settings, advance):
                start = tally.rows + tally.rejected
                tally.add(checked)
                fingerprint.add(checked.rows)
                yield checked.rows if rates is None else _with_rates(checked, rates[start:])
            tally.stop_if_misread(finished=True)
            if rates is not None and len(rates) != tally.rows + tally.rejected:
                raise _rates_mismatch()

        pieces = accepted()
        if layout.unique:
            rows = _last_of_each(
                pa.concat_tables([layout.schema.empty_table(), *pieces]), layout.unique
            )
            pieces, duplicates = iter([rows]), tally.rows - len(rows)
        parts = write_parts(
            f"{folder}/parts", layout.schema, even_pieces(pieces, layout.schema, PART_ROWS)
        )

    notes = tally.rejection_notes()
    if not tally.rows:
        notes.append("It has no rows, so it counts as absent")
    if duplicates:
        notes.append(f"{duplicates:,} replaced by a later row for the same {layout.unique}")
    if unused := [
        repr(theirs[:40]) for theirs, ours in tally.header.items() if theirs and not ours
    ]:
        notes.append(f"Columns not used: {', '.join(unused[:20])} (see data.{layout.kind}.columns)")
    return Table(
        kind=layout.kind,
        source=source,
        uri=f"{folder}/parts",
        rows=tally.rows - duplicates,
        parts=parts,
        fingerprint=fingerprint.hex(),
        rejected=tally.rejected,
        rejected_uri=tally.rejected_uri if tally.rejected else None,
        duplicates=duplicates,
        in_time_order=tally.in_time_order,
        columns={ours: theirs for theirs, ours in tally.header.items() if ours},
        notes=notes,
    )


def _checked(
    files: list[File], layout: Layout, settings: Settings, advance: Callable[[float], None]
) -> Iterator[Checked]:
    checker = RowChecker(layout, settings)

    def check(job: Job, file: File) -> Checked:
        try:
            return checker.check(job(), file.name)
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
            raise UserError(
                f"{file.name} has a column that is not text, numbers or times ({error}). "
                "Export it as text."
            ) from None

    jobs = (partial(check, job, f) for f in files for job in jobs_of(f, layout, settings, advance))
    # The first chunk runs alone, because it settles how dates are read.
    if first := next(jobs, None):
        yield first()
    yield from in_order(jobs)


def jobs_of(
    file: File, layout: Layout, settings: Settings, advance: Callable[[float], None]
) -> Iterator[Job]:
    how = settings.data.table(layout.kind)
    blocks = text.blocks(file, how.encoding, advance)
    try:
        match FORMATS.get(file.suffix):
            case "parquet":
                yield from structured.parquet_jobs(file, layout, how, advance)
            case "json":
                yield from structured.json_jobs(blocks, file, layout, how)
            case _:
                yield from delimited.jobs(blocks, file.name, layout, how)
    except (OSError, UnicodeError, pa.ArrowException) as error:
        raise UserError(f"Cannot read {file.name}: {error}") from None


def _last_of_each(rows: pa.Table, key: str) -> pa.Table:
    _, from_end = np.unique(rows[key].to_numpy()[::-1], return_index=True)
    return rows if len(from_end) == len(rows) else rows.take(np.sort(len(rows) - 1 - from_end))


def _read_rates(file: File) -> pa.Array:
    with pq.ParquetFile(file.info.path, filesystem=file.filesystem) as parquet:
        return parquet.read(["true_ctr"])["true_ctr"].cast(pa.float32()).combine_chunks()


def _with_rates(checked: Checked, rates: pa.Array) -> pa.Table:
    rejected = [rejection.line for rejection in checked.rejections]
    positions = np.arange(len(checked.lines)) + np.searchsorted(rejected, checked.lines)
    if len(positions) and positions[-1] >= len(rates):
        raise _rates_mismatch()
    at = checked.rows.schema.get_field_index("true_ctr")
    return checked.rows.set_column(at, "true_ctr", rates.take(positions))


def _rates_mismatch() -> UserError:
    return UserError(
        "true_ctr.parquet does not match the impressions row for row. Delete it, or simulate again."
    )
