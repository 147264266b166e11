"""How a user's files map onto the four tables."""

from freshrank.schemas.settings.section import Section


class DataSettings(Section, frozen=True):
    work_dir: str = ""  # where converted tables are kept; empty: under the home
