"""Which ranker orders the best candidates, and how it is learnt."""

from typing import Annotated, Literal, get_args

from msgspec import Meta

from freshrank.schemas.settings.section import Count, Section

RankerName = Literal["lr", "fm", "ffm", "gbdt", "gbdt-lr", "wide-deep", "deepfm", "dcn", "sequence"]
RANKERS: tuple[RankerName, ...] = get_args(RankerName)
DEEP: tuple[RankerName, ...] = ("wide-deep", "deepfm", "dcn", "sequence")  # these need PyTorch


class RankerSettings(Section, frozen=True):
    name: RankerName = "lr"
    epochs: Count = 30  # at most
    patience: Count = 3  # epochs without a better validation loss
    rate: Annotated[float, Meta(ge=0, le=1)] = 0.0  # 0: one that suits the ranker
    l2: Annotated[float, Meta(ge=0, le=1e9)] = 20.0  # on what is learnt for one value of a field
    dimensions: Annotated[int, Meta(ge=2, le=64)] = 8  # of a value's vector
    trees: Annotated[int, Meta(ge=1, le=5000)] = 500  # at most
    hidden: Annotated[int, Meta(ge=8, le=1024)] = 64  # the width of a network's first layer
    dropout: Annotated[float, Meta(ge=0, le=0.9)] = 0.1
    batch_rows: Count = 512  # of a network's mini-batch
