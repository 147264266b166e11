"""The ads, profiles and names that go with the logs: the live model's, with all changes since."""

import logging
from typing import Any

import numpy as np

from freshrank.schemas.archive import LOGS, Manifest, Part
from freshrank.schemas.errors import UserError
from freshrank.stores import kafka
from freshrank.stores.models import ModelStore
from freshrank.stores.models.tables import live_tables
from freshrank.streaming.archive.step import Step

log = logging.getLogger(__name__)


def current_tables(admin: Any, step: Step, manifest: Manifest) -> tuple[list[Part], str]:
    """Their parts, and what those were made from. With no model to read, the old ones stay."""
    settings = step.settings
    topics = [kafka.topic_info(admin, settings.kafka.topic(n)) for n in ("catalog", "profiles")]
    try:
        if version := ModelStore(settings).live_version():
            sources = " ".join([version, *(f"{topic.id}:{topic.end[0]}" for topic in topics)])
            if sources != manifest.sources:
                tables = {name: rows for name, rows in live_tables(settings).items() if len(rows)}
                return [step.archive.write(step.claim, *it) for it in tables.items()], sources
    except UserError as error:
        log.warning("The archive keeps its earlier ads and profiles: %s", error)
    return kept_tables(step, manifest)


def kept_tables(step: Step, manifest: Manifest) -> tuple[list[Part], str]:
    """The manifest's own, less the profiles of users who were forgotten since."""
    parts = [part for part in manifest.parts if part.table not in LOGS]
    for place, part in enumerate(parts):
        if part.table == "profiles" and step.removals.forgotten:
            rows = step.archive.read(part)
            gone = np.isin(rows["user"].to_numpy(), step.removals.forgotten)
            parts[place] = step.archive.write(step.claim, part.table, rows.filter(~gone))
    return parts, "" if step.removals.forgotten else manifest.sources
