"""Requests in, responses out: one read of Redis and one call of the ranker for each batch."""

import logging
import time
from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np

from freshrank.core.arrays import Longs, Records
from freshrank.core.candidates import EXPLORED
from freshrank.core.ids import NO_ID, id_key
from freshrank.core.model import Model
from freshrank.core.ranking import EXPORTED, KNOWN, QUERY, UNREADABLE, Ranked, Ranker
from freshrank.core.rules import rules_from
from freshrank.core.state import STAMP_BYTES, join_states
from freshrank.core.wishes import OWN_ADS, SESSION, Offers, Wishes
from freshrank.schemas.messages import Item, Request, Response
from freshrank.schemas.settings import Settings
from freshrank.serving.exported import ExportedLists
from freshrank.serving.metrics import STAGES
from freshrank.serving.reasons import explain
from freshrank.serving.requests import refusal
from freshrank.serving.wishes import WishReader
from freshrank.stores.models import Live, LiveModel
from freshrank.stores.redis_client import (
    REDIS_ERRORS,
    Client,
    RedisUnavailableError,
    connect,
    get_many,
)
from freshrank.stores.redis_keys import Keys

log = logging.getLogger(__name__)

# Also how long Redis is left alone after it fails, so that answers do not each wait for it.
_REDIS_PATIENCE_SECONDS = 1.0
# `ctr` has nine decimals, and stays clear of 0 and 1 so that it has a logit.
_STEPS = np.float64(10**9)
_EVENTS = slice(STAMP_BYTES.stop, STAMP_BYTES.stop + 8)  # a state's count of events


# Told of each batch's ranked requests, with their QUERY records. Refused requests are left out.
OnServed = Callable[[Model, Sequence[Request], Records, Ranked], None]


class Recommender:
    """Not thread-safe."""

    def __init__(
        self, settings: Settings, live: Live | None = None, on_served: OnServed | None = None
    ) -> None:
        self._settings, self._keys = settings, Keys(settings)
        self._live, self._on_served = live or LiveModel(settings), on_served
        self._ranker = Ranker(self._live.current(), rules_from(settings))
        self._wishes, self._exported = WishReader(settings), ExportedLists()
        self._redis: Client | None = None
        self._retry_at = 0.0

    def answer(self, requests: Sequence[Request]) -> list[Response]:
        if not requests:
            return []
        watch, now = STAGES.stopwatch(), int(time.time())
        if (model := self._live.current()) is not self._ranker.model:
            self._ranker = Ranker(model, self._ranker.rules)
        wishes, faults = self._wishes.read(requests, now, model.catalog)
        if faults:
            others = iter(self.answer([it for i, it in enumerate(requests) if i not in faults]))
            return [
                refusal(it.id, it.user, faults[i]) if i in faults else next(others)
                for i, it in enumerate(requests)
            ]
        asked = [(id_key(it.user), id_key(it.slot), it.time or 0, it.n) for it in requests]
        queries = np.array(asked, QUERY)
        users = queries["user"]
        watch.lap("parse")
        stored = self._read(self._keys.states(users))
        states = join_states(stored or [None] * len(requests))
        offers, versions = self._read_exported(users, stored or [], wishes)
        watch.lap("read")
        ranked = self._ranker.rank(queries, states, now, wishes, offers)
        watch.lap("rank")
        if self._on_served:
            self._on_served(model, requests, queries, ranked)
        responses = _responses(model, requests, ranked)
        standing = (
            ranked.standing if stored else np.where(users == NO_ID, ranked.standing, UNREADABLE)
        )
        for i in (standing != KNOWN).nonzero()[0].tolist():
            if standing[i] == EXPORTED:
                responses[i].model, responses[i].fallback = versions[i], "exported"
            else:
                unreadable = standing[i] == UNREADABLE
                responses[i].fallback = "state-unavailable" if unreadable else "unknown-user"
        watch.lap("respond")
        return responses

    def _read_exported(
        self, users: Longs, stored: Sequence[bytes | None], wishes: Wishes
    ) -> tuple[Offers | None, dict[int, str]]:
        """A list that `export` wrote knows more about a user than a state with no events does."""
        places = np.array([i for i, it in enumerate(stored) if not any((it or b"")[_EVENTS])], int)
        if len(places):
            sizes = wishes.records["sizes"][wishes.places[places]]
            places = places[(users[places] != NO_ID) & (sizes[:, [OWN_ADS, SESSION]] < 0).all(1)]
        if len(places) and (values := self._read(self._keys.tops(users[places]))):
            catalog = self._ranker.model.catalog
            return self._exported.offers(len(users), places.tolist(), values, catalog)
        return None, {}

    def _read(self, keys: list[bytes]) -> list[bytes | None] | None:
        """None while Redis is down."""
        if time.monotonic() < self._retry_at:
            return None
        try:
            self._redis = self._redis or connect(
                self._settings, _REDIS_PATIENCE_SECONDS, pooled=False
            )
            values = get_many(self._redis, keys)
        except (*REDIS_ERRORS, RedisUnavailableError) as error:
            if not self._retry_at:
                log.warning("Answering with fallbacks until Redis is back: %s", error)
            self._retry_at = time.monotonic() + _REDIS_PATIENCE_SECONDS
            return None
        if self._retry_at:
            log.info("Redis is back.")
            self._retry_at = 0.0
        return values


def _responses(model: Model, requests: Sequence[Request], ranked: Ranked) -> list[Response]:
    rates = np.rint(ranked.scores * _STEPS)
    rates = np.minimum(np.maximum(rates, 1), _STEPS - 1) / _STEPS
    items = list(map(Item, model.ad_ids(ranked.ads), rates.tolist()))
    for at in (ranked.origins == EXPLORED).nonzero()[0].tolist():
        items[at].propensity = float(f"{ranked.propensities[at]:.6g}")
    if any(asking := [request.explain for request in requests]):
        places = np.flatnonzero(np.repeat(asking, np.diff(ranked.starts)))
        reasons = explain(model, ranked, places, rates[places])
        for at, why in zip(places.tolist(), reasons, strict=True):
            items[at].why = why
    starts, version = ranked.starts.tolist(), model.version
    score: Literal["click-rate", "interest"] = "click-rate" if model.predicts_clicks else "interest"
    return [
        Response(
            v=1,
            id=request.id,
            user=request.user,
            items=items[starts[i] : starts[i + 1]],
            model=version,
            score=score,
        )
        for i, request in enumerate(requests)
    ]
