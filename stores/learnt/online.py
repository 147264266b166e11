"""The live model, with the online weights and the ads' live counts."""

import dataclasses
import logging
import threading
import weakref

import numpy as np

from freshrank.core.cold_start import GUESSED_CTR, starting_linear
from freshrank.core.model import Model
from freshrank.schemas.settings import Settings
from freshrank.stores.learnt.follower import Copy, Follower
from freshrank.stores.models import Live

_log = logging.getLogger(__name__)
_POLL_SECONDS = 0.1


class OnlineModel:
    """Follows the learner on threads of its own, for as long as this object is in use.

    Each change makes a new Model, so that a batch of requests sees one state throughout.
    """

    def __init__(self, settings: Settings, live: Live) -> None:
        self._live, self._with_weights = live, settings.learn.serve
        self._pair: tuple[Model, Model] | None = None  # the live model, and what was made of it
        self._made_from: tuple[Copy | None, int] = (None, 0)
        self._failing = False
        if settings.learn.enabled:
            live.current()  # a process that cannot have it must not start
            self._follower = Follower(settings)
            stopped = self._follower.stopped
            weakref.finalize(self, stopped.set)
            self._keep_up()
            watched = (weakref.ref(self), stopped)
            threading.Thread(None, _watch, "online-model", watched, daemon=True).start()

    def current(self) -> Model:
        """Never waits. It trails a change of the live model by about a tenth of a second."""
        live, pair = self._live.current(), self._pair
        return pair[1] if pair and pair[0] is not pair[1] else live

    def _keep_up(self) -> None:
        try:
            self._refresh()
            self._failing = False
        except Exception as error:  # an old copy would hide every later version and change
            if not self._failing:
                _log.warning("Serving without online weights and live counts for now: %r", error)
            self._pair, self._failing = None, True

    def _refresh(self) -> None:
        live = self._live.current()
        with self._follower.lock:
            copy = self._follower.copy
            if copy and copy.version != live.version:
                copy = None
            state = (copy, copy.number if copy else 0)
            settled = state == self._made_from or (copy and copy.partial)
            if not (self._pair and self._pair[0] is live and settled):
                self._pair, self._made_from = (live, self._combine(live, copy)), state

    def _combine(self, live: Model, copy: Copy | None) -> Model:
        linear, catalog = live.linear, live.catalog
        if not live.predicts_clicks:  # the logged fields need a rate to compare others with
            linear = linear._replace(overall_ctr=GUESSED_CTR)
        if copy and len(copy.counts):
            catalog = catalog._replace(details=copy.counts.added_to(catalog))
        if copy and copy.online and self._with_weights:
            linear = starting_linear(live.linear)
            weights = linear.weights.copy()
            weights[: len(copy.changes)] += copy.changes[: len(weights)]
            linear = linear._replace(weights=weights)
        if linear is live.linear and catalog is live.catalog:
            return live
        if len(linear.weights):
            linear = linear._replace(ad_logits=np.full(len(catalog.cards), np.nan, np.float32))
        return dataclasses.replace(live, linear=linear, catalog=catalog)


def _watch(reference: "weakref.ref[OnlineModel]", stopped: threading.Event) -> None:
    while not stopped.wait(_POLL_SECONDS) and (online := reference()):
        online._keep_up()
        del online
