"""An experiment, and its report."""

from datetime import datetime
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from freshrank.schemas.estimate import Estimate

MAX_ARMS = 8
Name = Annotated[str, Meta(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,29}\Z")]


class Arm(Struct, frozen=True, forbid_unknown_fields=True):
    name: Name
    weight: Annotated[float, Meta(gt=0, le=1e6, description="Its users, beside other arms'.")] = 1
    model: Annotated[str | None, Meta(description="A model version. Default: the live one.")] = None
    settings: Annotated[dict[str, Any], Meta(description="By dotted name.")] = {}


class Experiment(Struct, frozen=True, forbid_unknown_fields=True):
    """The first arm is the control."""

    name: Name
    arms: Annotated[list[Arm], Meta(min_length=2, max_length=MAX_ARMS)]
    started: datetime
    stopped: datetime | None = None

    @property
    def shares(self) -> list[float]:
        total = sum(arm.weight for arm in self.arms)
        return [arm.weight / total for arm in self.arms]

    @property
    def labels(self) -> list[str]:
        """How the log of served ads names each arm."""
        return [f"{self.name}/{arm.name}" for arm in self.arms]


class ArmReport(Struct, frozen=True):
    name: str
    share: Annotated[float, Meta(description="Of the users, as planned.")]
    users: int
    impressions: int
    clicks: int
    click_rate: Estimate
    lift: Annotated[Estimate | None, Meta(description="Its rate over the control's, less 1.")]


class Report(Struct, frozen=True):
    experiment: Experiment
    arms: list[ArmReport]
    verdict: Literal["too-early", "no-difference", "winner", "skewed-split"]
    winner: str | None
    split_chance: Annotated[float, Meta(description="That a fair split is this uneven, or more.")]
    summary: str
