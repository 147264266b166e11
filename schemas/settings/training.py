"""How model versions are trained and where they are kept."""

from typing import Annotated, Literal

from msgspec import Meta, field

from freshrank.schemas.settings.section import Count, Section


class TrainSettings(Section, frozen=True):
    seed: Annotated[int, Meta(ge=0, lt=2**31)] = 0


class AlsSettings(Section, frozen=True):
    feedback: Literal["implicit", "explicit"] = "implicit"
    engine: Literal["auto", "local", "spark"] = "auto"
    rank: Annotated[int, Meta(ge=1, le=256)] = 32
    iterations: Count = 10
    regularization: Annotated[float, Meta(gt=0)] = 20.0
    confidence: Annotated[float, Meta(gt=0)] = 2.0

    def __post_init__(self) -> None:
        if (self.feedback, self.engine) == ("explicit", "local"):
            raise ValueError('explicit ALS runs on Spark ML only: set engine to "auto" or "spark"')


class RecallSettings(Section, frozen=True):
    sources: list[Literal["als"]] = field(default_factory=lambda: ["als"])
    periods: Annotated[int, Meta(ge=0, le=32)] = 8  # the most validation periods to pool
    als: AlsSettings = field(default_factory=AlsSettings)


class ModelSettings(Section, frozen=True):
    dir: str = ""  # a path or URI; empty: under the home
