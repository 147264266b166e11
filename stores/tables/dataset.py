"""A folder of tables, or one table, ready to use."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import structs
from pyarrow import fs

from freshrank.core.ids import NO_ID
from freshrank.schemas.errors import UserError
from freshrank.schemas.settings import Settings
from freshrank.stores.files import absolute, locate, storage_errors
from freshrank.stores.progress import progress, stderr
from freshrank.stores.tables import sources
from freshrank.stores.tables.archived import archived_tables, is_archive
from freshrank.stores.tables.convert import convert
from freshrank.stores.tables.copies import with_own_work_dir
from freshrank.stores.tables.layouts import (
    BEHAVIORS,
    IMPRESSIONS,
    LAYOUTS,
    NAMES,
    Layout,
    MissingColumn,
)
from freshrank.stores.tables.store import digest, kept, write_parts
from freshrank.stores.tables.table import Table


@dataclass(frozen=True)
class Dataset:
    behaviors: Table | None
    ads: Table | None
    impressions: Table | None
    profiles: Table | None
    fingerprint: str
    simulated: bool
    names: dict[str, dict[int, str]]  # "category" and "brand": readable names by key
    ad_names: pa.Table | None = None  # `id` and `name`, for ads that have no title
    typed_ids: bool = False  # as in messages: one column may hold both integers and text


def ingest(directory: str, settings: Settings) -> Dataset:
    """Reads a data folder or an archive. A table that is absent or has no rows is None."""
    directory = absolute(directory)
    with storage_errors(directory):
        if archived := is_archive(directory, settings):
            settings = with_own_work_dir(settings)
            tables, simulated = archived_tables(directory, settings), False
        else:
            tables, simulated = _folder_tables(directory, settings)
        behaviors, ads = tables.get("behaviors"), tables.get("ads")
        if behaviors and ads and "ad" in behaviors.columns:
            inputs = [behaviors.uri, ads.uri]
            build = partial(_fill_from_ads, behaviors, ads)
            behaviors = kept(settings, ["filled", behaviors.source], inputs, build)
        names = tables["names"].read() if "names" in tables else NAMES.schema.empty_table()
        return Dataset(
            behaviors,
            ads,
            tables.get("impressions"),
            tables.get("profiles"),
            digest({kind: table.fingerprint for kind, table in tables.items()}),
            simulated,
            _names(names.filter(pc.field("kind") != "ad")),
            names.filter(pc.field("kind") == "ad").select(["id", "name"]),
            archived,
        )


def _folder_tables(directory: str, settings: Settings) -> tuple[dict[str, Table], bool]:
    """The tables that have rows, and whether they are simulated."""
    filesystem, path = locate(directory)
    if filesystem.get_file_info(path).type != fs.FileType.Directory:
        raise UserError(f"{directory} is not a folder. Give the folder that holds the tables.")
    entries = filesystem.get_file_info(fs.FileSelector(path))
    found = {
        kind: sources.find(directory, entries, layout, settings.data.table(kind).file)
        for kind, layout in LAYOUTS.items()
    }
    tables = {}
    # The small tables go first, so that a mistake in one shows at once.
    for kind, source in reversed(found.items()):
        if source and (table := _table(absolute(source), LAYOUTS[kind], settings)).rows:
            tables[kind] = table
    if not tables.keys() & {"behaviors", "impressions"}:
        raise UserError(
            f"{directory} has no events: it needs behavior_log.csv or raw_sample.csv, in any "
            "format. Name another file with --set data.behaviors.file=NAME."
        )
    _mention_unread(entries, [source for source in found.values() if source])
    return tables, any(entry.base_name == "simulation.json" for entry in entries)


def ingest_file(path: str, settings: Settings, kind: str | None = None) -> Table:
    """Reads one table. Without `kind`, its name or else its columns tell which it is."""
    source = absolute(path)
    name = source.rpartition("/")[2]
    chosen = [each for each in LAYOUTS if settings.data.table(each).file.split("/")[-1] == name]
    named = [each for each, layout in LAYOUTS.items() if sources.is_named(name, layout)]
    with storage_errors(source):
        if kind := kind or next(iter(chosen + named), None):
            return _table(source, LAYOUTS[kind], settings)
        try:
            return _table(source, BEHAVIORS, settings)
        except MissingColumn as error:
            try:
                return _table(source, IMPRESSIONS, settings)
            except MissingColumn:
                raise error from None


def _table(source: str, layout: Layout, settings: Settings) -> Table:
    files = sources.files_of(source)
    true_ctr = _true_ctr(source) if layout is IMPRESSIONS else None
    inputs = [
        [file.stamp() for file in files],
        true_ctr and true_ctr.stamp(),
        layout.schema.names,
        structs.replace(settings.data.table(layout.kind), file=""),
        settings.data.max_rejected,
        layout is BEHAVIORS and settings.interest.behavior_codes(),
    ]
    build = partial(convert, source, files, true_ctr, layout, settings)
    table = kept(settings, [layout.kind, source], inputs, build)
    stderr.print(f"{source.rpartition('/')[2]}: {table.rows:,} rows, {table.rejected:,} rejected")
    for note in table.notes:
        stderr.print(f"  {note}")
    return table


def _true_ctr(impressions: str) -> sources.File | None:
    directory, _, name = impressions.rpartition("/")
    filesystem, path = locate(f"{directory}/true_ctr.parquet")
    info = filesystem.get_file_info(path)
    belongs = info.is_file and name.startswith("raw_sample")
    return sources.File(filesystem, info, info.base_name) if belongs else None


def _mention_unread(entries: list[fs.FileInfo], read: list[str]) -> None:
    known = {"simulation.json", "true_ctr.parquet", *(uri.rpartition("/")[2] for uri in read)}
    names = [entry.base_name for entry in entries if entry.base_name not in known]
    if unread := sorted(name for name in names if sources.looks_like_table(name)):
        stderr.print(f"Files not used: {', '.join(unread[:10])} (see data.TABLE.file)")


def _fill_from_ads(behaviors: Table, ads: Table, folder: str) -> Table:
    """Gives each event that names an ad that ad's category and brand, where it has none."""
    catalog = ads.read().sort_by("ad").combine_chunks()
    known = catalog["ad"].to_numpy()

    def filled() -> Iterator[pa.Table]:
        with progress("Looking up each event's ad", behaviors.rows) as advance:
            for rows in behaviors.scan():
                wanted = rows["ad"].to_numpy()
                at = np.searchsorted(known, wanted).clip(max=len(known) - 1)
                listed = known[at] == wanted
                columns = dict(zip(rows.column_names, rows.columns, strict=True))
                for key in ("category", "brand"):
                    lacking = listed & (rows[key].to_numpy() == NO_ID)
                    for name in (key, f"{key}_text"):
                        columns[name] = pc.if_else(lacking, catalog[name].take(at), rows[name])
                yield pa.table(columns, BEHAVIORS.schema)
                advance(len(rows))

    uri = f"{folder}/parts"
    return structs.replace(behaviors, uri=uri, parts=write_parts(uri, BEHAVIORS.schema, filled()))


def _names(rows: pa.Table) -> dict[str, dict[int, str]]:
    names: dict[str, dict[int, str]] = {"category": {}, "brand": {}}
    for row in rows.to_pylist():
        names[row["kind"]][row["id"]] = row["name"]
    return names
