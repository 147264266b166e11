"""The rankers that re-rank the regression's best ads.

Each has a module of its name, with `train(task: Task) -> Trained`.
"""

from msgspec.structs import replace

from freshrank.schemas.errors import UserError
from freshrank.schemas.settings import Settings
from freshrank.schemas.settings.ranker import DEEP, RANKERS, RankerName
from freshrank.stores.extras import need_extra


def ready_ranker(name: str) -> RankerName:
    """Finds a wrong name or a missing extra before any work is done."""
    if name not in RANKERS:
        raise UserError(f"There is no ranker {name!r}. Choose from: {', '.join(RANKERS)}.")
    if name in DEEP:
        need_extra("deep", f"Training {name}")
    return name


def with_ranker(settings: Settings, name: str | None) -> Settings:
    """Applies `--ranker`. `lr` and `textbook` also name the regression's terms."""
    if name == "lr":
        settings = replace(settings, ctr=replace(settings.ctr, model="full"))
    elif name == "textbook":
        settings, name = replace(settings, ctr=replace(settings.ctr, model="textbook")), "lr"
    chosen = ready_ranker(name or settings.ranker.name)
    return replace(settings, ranker=replace(settings.ranker, name=chosen))


def reads_recent(name: str) -> bool:
    return name == "sequence"
