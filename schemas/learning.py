"""How online learning stands."""

from typing import Literal

from msgspec import Struct

# An unchanged status is written again this often, so a much older one has no learner behind it.
HEARTBEAT_SECONDS = 10
SILENT_SECONDS = 60


class Status(Struct, frozen=True, kw_only=True):
    version: str  # of the model that is carried forward
    serving: Literal["online", "offline", "interest"]
    reason: str  # a clause, to follow "because"
    running: bool
    updated: float  # Unix seconds
    lag: int  # records of `served` and `feedback` still to read
    examples: int  # impressions learnt from, under this version
    clicks: int
    # Running log losses, each example tested before it was learnt. None before the first.
    online_loss: float | None
    offline_loss: float | None
    weights: int  # how many have changed
    ads: int  # how many have live counts
    joins: dict[str, int]  # what became of the records, under every version
