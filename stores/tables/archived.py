"""An archive as the tables that training takes."""

import time
from collections import Counter
from collections.abc import Iterator
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from freshrank.schemas.archive import Manifest, Part
from freshrank.schemas.errors import UserError
from freshrank.schemas.settings import Settings
from freshrank.stores.archive import Archive
from freshrank.stores.files import absolute
from freshrank.stores.progress import progress, stderr
from freshrank.stores.tables.layouts import LAYOUTS
from freshrank.stores.tables.store import PART_ROWS, even_pieces, kept, write_parts
from freshrank.stores.tables.table import Table
from freshrank.stores.tables.tally import Fingerprint
from freshrank.stores.tables.threads import in_order

_LOGS = {"behaviors": "events", "impressions": "feedback"}
_GAPS_SHOWN = 10


def is_archive(directory: str, settings: Settings) -> bool:
    return directory == absolute(settings.archive_uri) or Archive(directory).is_begun()


def archived_tables(directory: str, settings: Settings) -> dict[str, Table]:
    """The tables that have rows, all as of one commit."""
    archive = Archive(directory)
    while manifest := archive.latest():
        try:
            tables = {kind: _table(archive, manifest, kind, settings) for kind in LAYOUTS}
        except FileNotFoundError as error:
            if archive.latest() == manifest:
                raise UserError(f"The archive {archive.place} has lost a file: {error}") from None
            stderr.print("The archive has changed meanwhile. Reading it again.")
            continue
        stderr.print(f"The archive was last written at {time.ctime(manifest.time)}.")
        for gap in manifest.gaps[-_GAPS_SHOWN:]:
            stderr.print(f"The archive has a gap: {gap}")
        found = {kind: table for kind, table in tables.items() if table and table.rows}
        if found.keys() & _LOGS:
            return found
        break
    raise UserError(
        f"The archive {archive.place} has no events or impressions yet. Run `freshrank archive` "
        "once some have been sent, or give a folder of tables."
    )


def _table(archive: Archive, manifest: Manifest, kind: str, settings: Settings) -> Table | None:
    if not (parts := manifest.parts_of(_LOGS.get(kind, kind))):
        return None
    inputs = [parts, LAYOUTS[kind].schema.names, settings.interest.behavior_codes()]
    build = partial(_convert, archive, parts, kind, settings)
    table = kept(settings, [kind, archive.uri], inputs, build)
    stderr.print(f"Archived {kind}: {table.rows:,} rows")
    for note in table.notes:
        stderr.print(f"  {note}")
    return table


def _convert(
    archive: Archive, parts: list[Part], kind: str, settings: Settings, folder: str
) -> Table:
    schema, uri = LAYOUTS[kind].schema, f"{folder}/parts"
    fingerprint, counts = Fingerprint(schema), Counter[str]()

    def pieces() -> Iterator[pa.Table]:
        with progress(f"Reading the archived {kind}", len(parts)) as advance:
            jobs = (partial(_rows, archive, part, kind, settings) for part in parts)
            for part, rows in zip(parts, in_order(jobs), strict=True):
                fingerprint.add(rows)
                counts.update(rows=len(rows), stored=part.rows)
                advance(1)
                yield rows

    written = write_parts(uri, schema, even_pieces(pieces(), schema, PART_ROWS))
    unknown = counts["stored"] - counts["rows"] if kind == "behaviors" else 0
    note = f"{unknown:,} left out: the behavior is not in interest.weights or interest.aliases"
    return Table(
        kind=kind,
        source=archive.uri,
        uri=uri,
        rows=counts["rows"],
        parts=written,
        fingerprint=fingerprint.hex(),
        rejected=unknown,
        columns={name: name for name in LAYOUTS[kind].columns if name in schema.names},
        notes=[note] if unknown else [],
    )


def _rows(archive: Archive, part: Part, kind: str, settings: Settings) -> pa.Table:
    schema = LAYOUTS[kind].schema
    if kind == "impressions":
        rows = archive.read(part, [*(name for name in schema.names if name != "true_ctr"), "kind"])
        rows = rows.filter(pc.equal(rows["kind"], "impression"))
        rows = rows.append_column("true_ctr", pa.nulls(len(rows), pa.float32()))
    else:
        rows = archive.read(part, schema.names)
    if kind == "behaviors":
        known = settings.interest.behavior_codes()
        places = pc.index_in(rows["behavior"], pa.array(known.keys()))
        codes = pa.array(known.values(), pa.int8()).take(places)
        rows = rows.drop_columns("behavior").append_column("behavior", codes)
        rows = rows.filter(codes.is_valid())
    return rows.select(schema.names).cast(schema)
