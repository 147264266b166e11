"""How model versions are trained and where they are kept."""

from typing import Annotated, Literal, get_args

from msgspec import Meta, field

from freshrank.schemas.settings.section import Count, Section

SourceName = Literal["als", "item-cf", "user-cf", "funk-svd", "svdpp", "skip-gram", "walks"]
SOURCE_NAMES: tuple[SourceName, ...] = get_args(SourceName)
Similarity = Literal["jaccard", "cosine", "pearson"]
Rank = Annotated[int, Meta(ge=1, le=256)]


class TrainSettings(Section, frozen=True):
    seed: Annotated[int, Meta(ge=0, lt=2**31)] = 0


class AlsSettings(Section, frozen=True):
    feedback: Literal["implicit", "explicit"] = "implicit"
    engine: Literal["auto", "spark"] = "auto"
    rank: Rank = 32
    iterations: Count = 10
    regularization: Annotated[float, Meta(gt=0)] = 20.0
    confidence: Annotated[float, Meta(gt=0)] = 3.5


class CfSettings(Section, frozen=True):
    similarity: Similarity = "cosine"
    damping: Annotated[float, Meta(ge=0, le=1)] = 0.1
    neighbors: Annotated[int, Meta(ge=1, le=100)] = 30  # of a user


class SvdSettings(Section, frozen=True):
    rank: Rank = 16
    epochs: Count = 20
    learning_rate: Annotated[float, Meta(gt=0, le=0.1)] = 0.02
    regularization: Annotated[float, Meta(ge=0, le=1)] = 0.05
    negatives: Annotated[int, Meta(ge=0, le=100)] = 3


class SkipGramSettings(Section, frozen=True):
    rank: Rank = 32
    window: Annotated[int, Meta(ge=1, le=100)] = 5
    epochs: Count = 15


class WalkSettings(Section, frozen=True):
    per_key: Count = 10
    length: Annotated[int, Meta(ge=2, le=200)] = 20


class RecallSettings(Section, frozen=True):
    sources: list[SourceName] = field(default_factory=lambda: ["als"])
    periods: Annotated[int, Meta(ge=0, le=32)] = 8  # the most validation periods to pool
    als: AlsSettings = field(default_factory=AlsSettings)
    cf: CfSettings = field(default_factory=CfSettings)
    svd: SvdSettings = field(default_factory=SvdSettings)
    skip_gram: SkipGramSettings = field(default_factory=SkipGramSettings)
    walks: WalkSettings = field(default_factory=WalkSettings)


class ModelSettings(Section, frozen=True):
    dir: str = ""  # a path or URI; empty: under the home
