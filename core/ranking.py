"""Answers a batch of requests: recall, rank, then choose."""

from typing import NamedTuple

import numpy as np

from freshrank.core.arrays import DAY, Floats, Ints, Longs, Records, as_int, keep_best, sigmoid
from freshrank.core.catalog import Catalog
from freshrank.core.features import FIELDS, fill_ad, fill_pair, fill_user
from freshrank.core.fold import settle
from freshrank.core.jit import inner_kernel, lean_kernel
from freshrank.core.linear import Linear
from freshrank.core.model import Model
from freshrank.core.profiles import profile_codes, segments
from freshrank.core.recall import (
    CANDIDATES,
    Candidates,
    Planner,
    expand_plan,
    make_plan,
    new_candidates,
    new_planner,
)
from freshrank.core.rules import Rules
from freshrank.core.scoring import Scorer, new_scorer, score_ads
from freshrank.core.state import EXPOSURES, States, User, new_user, unpack

# `time` is 0 for "now".
QUERY = np.dtype([("user", "<i8"), ("slot", "<i8"), ("time", "<i8"), ("count", "<i8")])
KNOWN, UNKNOWN, UNREADABLE = range(3)
_LIVE_SECONDS = 30 * DAY


class Ranked(NamedTuple):
    """Query i's ads, best first, are `ads[starts[i]:starts[i + 1]]`."""

    starts: Longs
    ads: Ints
    scores: Floats
    origins: Ints
    fields: Ints  # each ad's row of FIELDS, as it was scored
    propensities: Floats  # the chance that the list would hold the ad
    standing: Ints  # by query: KNOWN, UNKNOWN or UNREADABLE
    moments: Longs  # by query: the Unix second as of which it was ranked


class _Room(NamedTuple):
    user: User
    planner: Planner
    found: Candidates
    scorer: Scorer
    best: Ints


@inner_kernel
def _moment(user: User, wall_clock: int) -> int:
    """Now; or, for a user whose log is a replay of the distant past, the end of that log."""
    header = user.header[0]
    latest = as_int(header["clock"])
    for entry in user.exposures[: header["sizes"][EXPOSURES]]:
        latest = max(latest, as_int(entry["time"]))
    live = wall_clock - max(latest, as_int(header["held_time"])) < _LIVE_SECONDS
    return wall_clock if live else latest or as_int(header["held_time"]) or wall_clock


@lean_kernel
def _rank(
    queries: Records,
    states: States,
    profiles: Records,
    user_segments: Ints,
    wall_clock: int,
    catalog: Catalog,
    linear: Linear,
    rules: Rules,
    room: _Room,
    out: Ranked,
) -> None:
    user, found, scorer = room.user, room.found, room.scorer
    for i in range(len(queries)):
        query, start, end = queries[i], states.starts[i], states.starts[i + 1]
        readable = unpack(states.words, start, end, user)
        out.standing[i] = UNREADABLE if not readable else KNOWN if end > start else UNKNOWN
        now = query["time"] or _moment(user, wall_clock)
        settle(user, now, rules)
        if user.header[0]["model"] != room.planner.tag:
            make_plan(user, catalog, room.planner, rules, user)
        count = expand_plan(user, as_int(user_segments[i]), catalog, found)
        learnt = len(linear.weights) > 0
        slot, overall, past = query["slot"], linear.overall_ctr, scorer.past
        fill_user(user, profiles[i], slot, now, catalog, overall, rules, past, scorer.fields)
        out.moments[i] = now
        if learnt:
            score_ads(user, found.ads[:count], now, catalog, linear, rules, scorer, found.scores)
        best, chosen = room.best[: query["count"]], as_int(0)
        for place in range(count):
            chosen = keep_best(best, chosen, found.scores, place)
        at = out.starts[i]
        for place in best[:chosen]:
            out.ads[at], out.origins[at] = found.ads[place], found.origins[place]
            out.scores[at] = sigmoid(found.scores[place]) if learnt else found.scores[place]
            ad, fields = as_int(found.ads[place]), out.fields[at]
            for field in range(len(fields)):
                fields[field] = scorer.fields[field]
            fill_pair(user, ad, now, catalog, rules, past, fields)
            detail = catalog.details[ad]
            fill_ad(catalog, ad, detail["shown"], detail["clicked"], overall, fields)
            at += 1
        out.starts[i + 1] = at


class Ranker:
    """Not thread-safe: it reuses its working arrays."""

    def __init__(self, model: Model, rules: Rules) -> None:
        self.model, self.rules = model, rules
        self._room = _Room(
            new_user(),
            new_planner(model, rules),
            new_candidates(model.catalog),
            new_scorer(),
            np.zeros(CANDIDATES, np.int32),
        )

    def rank(self, queries: Records, states: States, wall_clock: int) -> Ranked:
        size, model = int(queries["count"].sum()), self.model
        out = Ranked(
            np.zeros(len(queries) + 1, np.int64),
            np.empty(size, np.int32),
            np.empty(size, np.float32),
            np.empty(size, np.int32),
            np.empty((size, len(FIELDS)), np.int32),
            np.ones(size, np.float32),
            np.empty(len(queries), np.int32),
            np.empty(len(queries), np.int64),
        )
        profiles = profile_codes(model.profiles, queries["user"])
        context = (model.catalog, model.linear, self.rules, self._room)
        _rank(queries, states, profiles, segments(profiles), wall_clock, *context, out)
        used = out.starts[-1]
        return Ranked._make((out.starts, *(column[:used] for column in out[1:-2]), *out[-2:]))
