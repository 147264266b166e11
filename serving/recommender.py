"""Requests in, responses out: one read of Redis and one call of the ranker for each batch."""

import logging
import time
from collections.abc import Callable, Sequence
from typing import Protocol

import msgspec
import numpy as np

from freshrank.core.arrays import Longs, Records
from freshrank.core.catalog import are_paused
from freshrank.core.ids import id_keys
from freshrank.core.lookup import find_all
from freshrank.core.model import Model, given_ids
from freshrank.core.ranking import KNOWN, QUERY, UNKNOWN, Ranked, Ranker
from freshrank.core.rules import rules_from
from freshrank.core.state import join_states
from freshrank.schemas.messages import Item, Request, Response
from freshrank.schemas.settings import Settings
from freshrank.stores.models import LiveModel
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


class Live(Protocol):
    def current(self) -> Model: ...


# Told of each batch's ranked requests, with their QUERY records. Refused requests are left out.
OnServed = Callable[[Model, Sequence[Request], Records, Ranked], None]


class _Exported(msgspec.Struct):
    model: str
    items: list[Item]


class Recommender:
    """Not thread-safe."""

    def __init__(
        self, settings: Settings, live: Live | None = None, on_served: OnServed | None = None
    ) -> None:
        self._on_served = on_served
        self._settings, self._keys = settings, Keys(settings)
        self._live = live or LiveModel(settings)
        self._ranker = Ranker(self._live.current(), rules_from(settings))
        self._redis: Client | None = None
        self._retry_at = 0.0

    def answer(self, requests: Sequence[Request]) -> list[Response]:
        if (model := self._live.current()) is not self._ranker.model:
            self._ranker = Ranker(model, self._ranker.rules)
        queries = np.empty(len(requests), QUERY)
        queries["user"] = users = id_keys([request.user for request in requests])[0]
        queries["slot"] = id_keys([request.slot for request in requests])[0]
        queries["time"] = [request.time or 0 for request in requests]
        queries["count"] = [request.n for request in requests]
        stored = self._read(self._keys.states(users))
        states = join_states(stored or [None] * len(requests))
        ranked = self._ranker.rank(queries, states, int(time.time()))
        if self._on_served:
            self._on_served(model, requests, queries, ranked)
        ids = given_ids(model.ad_labels, ranked.ads)
        items = list(map(Item, ids, ranked.scores.astype(np.float64).round(9).tolist()))
        starts, version = ranked.starts.tolist(), model.version
        responses = [
            Response(
                v=1,
                id=request.id,
                user=request.user,
                items=items[starts[i] : starts[i + 1]],
                model=version,
                score="click-rate" if model.predicts_clicks else "interest",
            )
            for i, request in enumerate(requests)
        ]
        for i in np.flatnonzero(ranked.standing != KNOWN).tolist():
            unknown = stored and ranked.standing[i] == UNKNOWN
            responses[i].fallback = "unknown-user" if unknown else "state-unavailable"
        if stored and None in stored:
            self._use_exported(users, np.flatnonzero(ranked.standing == UNKNOWN), responses)
        return responses

    def _use_exported(self, users: Longs, unknown: Longs, responses: list[Response]) -> None:
        """A list that `export` wrote knows more about a user than no state does."""
        catalog, lists = self._ranker.model.catalog, self._read(self._keys.tops(users[unknown]))
        for i, value in zip(unknown.tolist(), lists or (), strict=False):
            if value:
                exported, response = msgspec.json.decode(value, type=_Exported), responses[i]
                rows = find_all(catalog.lookup, id_keys([item.ad for item in exported.items])[0])
                active = ~are_paused(catalog, rows)
                items = [item for item, ok in zip(exported.items, active, strict=True) if ok]
                if len(items) >= len(response.items):
                    response.items = items[: len(response.items)]
                    response.model, response.fallback = exported.model, "exported"

    def _read(self, keys: list[bytes]) -> list[bytes | None] | None:
        """None while Redis is down."""
        if time.monotonic() < self._retry_at:
            return None
        try:
            self._redis = self._redis or connect(self._settings, _REDIS_PATIENCE_SECONDS)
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
