"""Sends each request to the model and settings of its user's arm in the running experiment."""

import logging
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import numpy as np

from freshrank.core.experiments import assign
from freshrank.core.ids import NO_ID, id_keys
from freshrank.schemas.experiments import Experiment
from freshrank.schemas.messages import Request, Response
from freshrank.schemas.settings import Settings
from freshrank.serving.recommender import Recommender
from freshrank.stores.experiments import ExperimentStore, arm_settings
from freshrank.stores.learnt import OnlineModel
from freshrank.stores.models import LiveModel
from freshrank.stores.served import ServedLog

log = logging.getLogger(__name__)

WAYS_IN = ("topic", "http")
_POLL_SECONDS = 1.0
_RETRY_SECONDS = 15.0


@dataclass(frozen=True)
class _Split:
    experiment: Experiment
    arms: list[dict[str, Recommender]]  # each by way in
    logs: ExitStack


class Arms:
    """Each way in is answered from one thread at a time."""

    def __init__(self, settings: Settings, live: LiveModel, logs: ExitStack) -> None:
        self._settings, self._live, self._store = settings, live, ExperimentStore(settings)
        self._model = OnlineModel(settings, live)
        self._usual = _recommenders(settings, self._model, logs.enter_context(ServedLog(settings)))
        self._split: _Split | None = None
        self._turns = {via: threading.Lock() for via in WAYS_IN}
        logs.callback(self._switch, None)

    def answer(self, via: str, requests: Sequence[Request]) -> list[Response]:
        with self._turns[via]:
            if not (split := self._split):
                return self._usual[via].answer(requests)
            users = id_keys([request.user for request in requests])[0]
            # An anonymous visitor is no unit that could be followed, and stays outside.
            arms = np.where(users == NO_ID, -1, assign(split.experiment, users))
            responses: dict[int, Response] = {}
            for arm in set(arms.tolist()):
                places = np.flatnonzero(arms == arm).tolist()
                recommender = (self._usual if arm < 0 else split.arms[arm])[via]
                answers = recommender.answer([requests[place] for place in places])
                for response in answers if arm >= 0 else ():
                    response.arm = split.experiment.arms[arm].name
                responses.update(zip(places, answers, strict=True))
            return [responses[place] for place in range(len(requests))]

    def follow(self) -> float:
        """Takes up the running experiment, whole or not at all. Gives the time to the next look."""
        try:
            running = self._store.running()
            if running != (self._split and self._split.experiment):
                self._switch(None)
                self._switch(self._prepare(running) if running else None)
                log.info("Experiment: %s.", running.name if running else "none")
        except Exception as error:  # whatever went wrong, the live model still serves
            log.warning("Cannot take up the running experiment: %s", error)
            return _RETRY_SECONDS
        return _POLL_SECONDS

    def _prepare(self, experiment: Experiment) -> _Split:
        arms, models = [], dict[object, OnlineModel]()
        models[None, self._settings.learn] = self._model
        with ExitStack() as logs:
            for arm, label in zip(experiment.arms, experiment.labels, strict=True):
                settings = arm_settings(self._settings, arm)
                if (arm.model, settings.learn) not in models:
                    live = LiveModel(settings, arm.model) if arm.model else self._live
                    models[arm.model, settings.learn] = OnlineModel(settings, live)
                served = logs.enter_context(ServedLog(settings, arm=label))
                arms.append(_recommenders(settings, models[arm.model, settings.learn], served))
            assign(experiment, np.zeros(1, np.int64))  # compiled here, not in a request
            return _Split(experiment, arms, logs.pop_all())

    def _switch(self, split: _Split | None) -> None:
        before, self._split = self._split, split
        if before:
            for turn in self._turns.values():
                with turn:  # a batch that began under it may still be logging
                    pass
            before.logs.close()


def _recommenders(
    settings: Settings, model: OnlineModel, served: ServedLog
) -> dict[str, Recommender]:
    Recommender(settings, model).answer([Request("warm-up", 0, explain=True)])
    return {via: Recommender(settings, model, served) for via in WAYS_IN}


@contextmanager
def following_experiments(settings: Settings, live: LiveModel) -> Iterator[Arms]:
    with ExitStack() as logs:
        arms, over = Arms(settings, live, logs), threading.Event()

        def watch(pause: float) -> None:
            while not over.wait(pause):
                pause = arms.follow()

        watcher = threading.Thread(None, watch, "experiments", (arms.follow(),), daemon=True)
        watcher.start()
        logs.callback(watcher.join)
        logs.callback(over.set)
        yield arms
