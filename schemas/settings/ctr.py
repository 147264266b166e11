"""How the click rate is learnt."""

from typing import Annotated, Literal

from msgspec import Meta

from freshrank.schemas.settings.section import Count, Section

_Penalty = Annotated[float, Meta(ge=0, le=1e9)]


class CtrSettings(Section, frozen=True):
    model: Literal["full", "textbook"] = "full"
    missing: Literal["own", "forest"] = "own"  # what stands for a missing profile value
    descent: Literal["stochastic", "mini-batch", "batch"] = "stochastic"
    batch_rows: Count = 256  # of a mini-batch
    schedule: Literal["adaptive", "decaying"] = "adaptive"
    rate: Annotated[float, Meta(ge=0, le=100)] = 0.0  # 0: one that suits the descent and schedule
    l1: _Penalty = 0.0
    l2: _Penalty | Literal["auto"] = "auto"  # auto: learnt for each term
    epochs: Count = 100  # at most
    patience: Count = 2  # epochs without a better validation loss
    validation_share: Annotated[float, Meta(ge=0, le=0.5)] = 0.125  # the latest impressions
