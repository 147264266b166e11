"""The experiments that are kept beside the model versions. At most one runs at a time."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Literal

import msgspec
from filelock import FileLock
from msgspec.structs import replace

from freshrank.schemas.errors import UserError
from freshrank.schemas.experiments import Arm, Experiment
from freshrank.schemas.settings import Settings
from freshrank.stores.files import locate, read_file, replace_file, storage_errors
from freshrank.stores.home import home_folder

_FILE = "experiments.json"
# Arms share one state and one learner, so they can differ only in what a worker does with those.
_ARM_SETTINGS = ("fatigue.", "select.", "learn.serve")


class _Stored(msgspec.Struct):
    format: Literal[1]
    experiments: list[Experiment]  # oldest first


def arm_settings(settings: Settings, arm: Arm) -> Settings:
    usual = settings.fatigue
    for name, value in arm.settings.items():
        if not name.startswith(_ARM_SETTINGS):
            raise UserError(
                f"Arms cannot differ in `{name}`: only in `model`, `learn.serve`, and the settings "
                "of [fatigue] and [select]. For any other, train a model version with it."
            )
        table, _, field = name.partition(".")
        section = getattr(settings, table)
        try:
            values = msgspec.to_builtins(section) | {field: value}
            changed = msgspec.convert(values, type(section), strict=False)
        except msgspec.ValidationError as error:
            raise UserError(f"`{name}` of the arm {arm.name} is wrong: {error}") from None
        settings = replace(settings, **{table: changed})
    # The stream writes purchases into the states by its own settings, whatever the user's arm.
    if settings.fatigue.purchase_behavior != usual.purchase_behavior:
        raise UserError("Arms cannot differ in `fatigue.purchase_behavior`: the stream applies it.")
    if settings.fatigue.purchase_factor < usual.purchase_factor == 1:
        raise UserError(
            f"The arm {arm.name} would damp nothing, because the stream notes no purchases while "
            "`fatigue.purchase_factor` is 1. Lower it in the settings, and give the control 1."
        )
    return settings


class ExperimentStore:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._files, self._root = locate(settings.models_uri)

    def all(self) -> list[Experiment]:
        """Oldest first."""
        with storage_errors(_FILE):
            try:
                content = read_file(self._files, f"{self._root}/{_FILE}")
                return msgspec.json.decode(content, type=_Stored).experiments
            except FileNotFoundError:
                return []
            except msgspec.DecodeError as error:
                raise UserError(
                    f"{_FILE} in `models.dir` is damaged: {error}. Restore it, or delete it."
                ) from None

    def running(self) -> Experiment | None:
        return next((it for it in self.all() if not it.stopped), None)

    def start(self, name: str, arms: Sequence[Arm]) -> Experiment:
        try:
            draft = msgspec.to_builtins(Experiment(name, list(arms), _now()))
            experiment = msgspec.convert(draft, Experiment)
        except msgspec.ValidationError as error:
            raise UserError(
                f"That is not an experiment: {error}. It has 2 to 8 arms, and each name is "
                "up to 30 letters, digits, dots, dashes and underscores."
            ) from None
        if len(set(experiment.labels)) < len(arms):
            raise UserError("Two arms have the same name.")
        for arm in arms:
            arm_settings(self._settings, arm)
        with self._changing() as known:
            for other in known:
                if not other.stopped:
                    raise UserError(f"{other.name} is running. Run `freshrank experiments stop`.")
                if other.name == name:
                    raise UserError(f"There has been an experiment {name}. Choose a new name.")
            known.append(experiment)
        return experiment

    def stop(self) -> Experiment:
        with self._changing() as known:
            if not known or known[-1].stopped:
                raise UserError("No experiment is running.")
            known[-1] = replace(known[-1], stopped=_now())
        return known[-1]

    @contextmanager
    def _changing(self) -> Iterator[list[Experiment]]:
        lock = home_folder(self._settings.home_path, "locks") / "experiments.lock"
        with storage_errors(_FILE), FileLock(lock):
            known = self.all()
            yield known
            content = msgspec.json.encode(_Stored(1, known))
            self._files.create_dir(self._root)
            replace_file(self._files, f"{self._root}/{_FILE}", content)


def _now() -> datetime:
    return datetime.now(UTC).replace(microsecond=0)
