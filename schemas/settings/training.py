"""How model versions are trained and where they are kept."""

from freshrank.schemas.settings.section import Section


class TrainSettings(Section, frozen=True):
    seed: int = 0


class ModelSettings(Section, frozen=True):
    dir: str = ""  # a path or URI; empty: under the home
