"""Writes a simulated dataset."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import get_args

import pyarrow as pa

from freshrank.producers.simulator import history, tables
from freshrank.producers.simulator.folder import Folder
from freshrank.producers.simulator.parameters import (
    EVENTS_PER_USER,
    Format,
    Manifest,
    Parameters,
    usual_ads,
)
from freshrank.producers.simulator.world import World
from freshrank.producers.simulator.writer import TableWriter
from freshrank.schemas.errors import UserError
from freshrank.stores.progress import progress
from freshrank.stores.tables.threads import in_order


def simulate(
    directory: str | Path,
    *,
    users: int,
    seed: int = 0,
    ads: int | None = None,
    events_per_user: float = EVENTS_PER_USER,
    format: Format = "csv",
    string_ids: bool = False,
) -> Manifest:
    """Writes the four tables, true_ctr.parquet, names.csv and simulation.json."""
    if format not in get_args(Format):
        raise UserError(f"--format must be one of {', '.join(get_args(Format))}, not {format}.")
    if "://" in str(directory):
        raise UserError("The simulator writes to local disk. Give it a folder, then copy that.")
    parameters = Parameters(
        users=users,
        ads=usual_ads(users) if ads is None else ads,
        seed=seed,
        events_per_user=float(events_per_user),
        string_ids=string_ids,
    )
    folder = Folder(Path(directory).expanduser())
    try:
        with folder.claimed():
            with progress(f"Simulating {users:,} users", total=users) as advance:
                rows = _write(World(parameters), folder, format, advance)
            manifest = Manifest(
                parameters=parameters, format=format, rows=rows, files=folder.digests()
            )
            folder.publish(manifest)
    except OSError as error:
        raise UserError(
            f"Cannot write to {directory}: {error.strerror or error}. "
            "Choose a folder that you may write to, on a disk with room."
        ) from None
    return manifest


def _write(
    world: World, folder: Folder, format: Format, advance: Callable[[float], None]
) -> dict[str, int]:
    """Stages every file, and counts the rows of the four tables."""
    four = ("behavior_log", "raw_sample", "ad_feature", "user_profile")
    formats: dict[str, Format] = dict.fromkeys(four, format)
    formats |= {"true_ctr": "parquet", "names": "csv"}
    with ExitStack() as stack:
        writers = {
            name: stack.enter_context(closing(TableWriter(folder.staged(f"{name}.{kind}"), kind)))
            for name, kind in formats.items()
        }
        for name, table in (
            ("ad_feature", tables.ad_feature(world, as_text=format != "parquet")),
            ("user_profile", tables.user_profile(world)),
            ("names", tables.names(world)),
        ):
            writers[name].append(*writers[name].encode(table))

        parts = history.parts(world)

        def encode_logs(part: int) -> dict[str, tuple[pa.Table, pa.Buffer | None]]:
            events, impressions = history.live_through(world, parts[part], part)
            logs = {
                "behavior_log": tables.behavior_log(world, events),
                "raw_sample": tables.raw_sample(world, impressions),
                "true_ctr": tables.true_ctr(impressions),
            }
            return {name: writers[name].encode(table) for name, table in logs.items()}

        jobs = (partial(encode_logs, part) for part in range(len(parts)))
        for users, logs in zip(parts, in_order(jobs), strict=True):
            for name, encoded in logs.items():
                writers[name].append(*encoded)
            advance(len(users))
    return {name: writers[name].rows for name in four}
