"""`experiments`: split users among models or settings, and compare their click rates."""

from typing import Annotated

import msgspec
import typer

from freshrank.cli.common import Context, command
from freshrank.schemas.errors import UserError
from freshrank.schemas.estimate import Estimate
from freshrank.schemas.experiments import Arm, Experiment, Report

app = typer.Typer()
experiments = typer.Typer(help="Compare models or settings on live users.", no_args_is_help=True)
app.add_typer(experiments, name="experiments")

_ARM_HELP = (
    "NAME, or NAME:KEY=VALUE,... A key is `model`, `weight` or a setting. The first is the control."
)
_LINE = "  {:<16}{:>10}{:>13}{:>10}  {:<28}{}"


@experiments.command()
@command
def start(
    context: Context,
    name: str,
    arms: Annotated[list[str], typer.Argument(metavar="ARM...", help=_ARM_HELP)],
) -> None:
    """Split users among arms. Running workers follow within seconds."""
    from freshrank.stores.experiments import ExperimentStore
    from freshrank.stores.models import ModelStore

    if not context.settings.learn.enabled:
        raise UserError("An experiment's clicks are counted by the learner. Set `learn.enabled`.")
    planned = [_read_arm(arm) for arm in arms]
    for version in {arm.model for arm in planned if arm.model}:
        ModelStore(context.settings).load(version)
    experiment = ExperimentStore(context.settings).start(name, planned)
    context.emit(experiment, _describe(experiment))


def _read_arm(text: str) -> Arm:
    name, _, changes = text.partition(":")
    own, settings = {"name": name}, dict[str, str]()
    for change in changes.split(",") if changes else ():
        key, equals, value = (part.strip() for part in change.partition("="))
        if not equals:
            raise UserError(f"`{change}` is not KEY=VALUE. Write an arm as b:model=v2-1a2b3c")
        (own if key in ("model", "weight") else settings)[key] = value
    try:
        return msgspec.convert({**own, "settings": settings}, Arm, strict=False)
    except msgspec.ValidationError as error:
        raise UserError(f"`{text}` is not an arm: {error}. An arm is {_ARM_HELP}") from None


@experiments.command()
@command
def stop(context: Context) -> None:
    """Give every user the live model again. The report stays."""
    from freshrank.stores.experiments import ExperimentStore

    experiment = ExperimentStore(context.settings).stop()
    context.emit(experiment, _describe(experiment))


@experiments.command("list")
@command
def list_(context: Context) -> None:
    """Every experiment, oldest first."""
    from freshrank.stores.experiments import ExperimentStore

    known = ExperimentStore(context.settings).all()
    if not known and not context.json:
        print("No experiments yet. `freshrank experiments start` begins one.")
    for experiment in known:
        context.emit(experiment, _describe(experiment))


@experiments.command()
@command
def report(
    context: Context,
    name: Annotated[str | None, typer.Argument(help="By default, the latest.")] = None,
) -> None:
    """Each arm's click rate with its interval, and the verdict."""
    from freshrank.stores.experiment_reports import reports

    found = [it for it in reports(context.settings) if name in (None, it.experiment.name)]
    if not found:
        raise UserError("There is no such experiment. `freshrank experiments list` shows them.")
    context.emit(found[-1], _tabulate(found[-1]))


def _describe(experiment: Experiment) -> str:
    arms = zip(experiment.arms, experiment.shares, strict=True)
    shares = ", ".join(f"{arm.name} {share:.0%}" for arm, share in arms)
    end = f"until {experiment.stopped:%Y-%m-%d %H:%M} UTC" if experiment.stopped else "UTC, running"
    return f"{experiment.name} ({shares}): from {experiment.started:%Y-%m-%d %H:%M} {end}"


def _tabulate(report: Report) -> str:
    heading = _LINE.format("arm", "users", "impressions", "clicks", "click rate", "lift")
    rows = [
        _LINE.format(
            arm.name,
            *(f"{count:,}" for count in (arm.users, arm.impressions, arm.clicks)),
            _percent(arm.click_rate, ".2%"),
            _percent(arm.lift, "+.1%") if arm.lift else "control",
        )
        for arm in report.arms
    ]
    return "\n".join([_describe(report.experiment), heading, *rows, report.summary])


def _percent(estimate: Estimate, style: str) -> str:
    if estimate.value is None:
        return "-"
    known = estimate.low is not None and estimate.high is not None
    interval = f" ({estimate.low:{style}} to {estimate.high:{style}})" if known else ""
    return f"{estimate.value:{style}}{interval}"
