"""The Parquet archive of the topics."""

from freshrank.schemas.settings.section import Section


class ArchiveSettings(Section, frozen=True):
    pass
