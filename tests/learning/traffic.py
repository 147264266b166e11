"""A small model with random weights, its answers, and feedback on them."""

import dataclasses
import json
import time

import numpy as np
import pyarrow as pa

from freshrank.core.linear import new_linear, refresh_ad_logits
from freshrank.core.ranking import QUERY, Ranker
from freshrank.core.rules import rules_from
from freshrank.core.state import join_states
from freshrank.offline.ctr.terms import TERMS
from freshrank.stores.decoding import decode_feedback
from freshrank.stores.served.records import Served, decode, encode, pack
from tests.core.shop import DEFAULTS, shop

NOW = int(time.time()) + 3600  # after any model of these tests is made


def clicking_shop(seed=0):
    weights = np.random.default_rng(seed).normal(-0.05, 0.05, 1 << 16).astype(np.float32)
    model, linear = shop(), new_linear(TERMS["full"], weights, 0.08)
    model.catalog.details["shown"], model.catalog.details["clicked"] = 10, 1
    refresh_ad_logits(model.catalog, linear)
    return dataclasses.replace(model, linear=linear)


def rank(model, users, count=4, states=None):
    queries = np.zeros(len(users), QUERY)
    queries["user"], queries["count"], queries["slot"] = users, count, np.asarray(users) % 3
    states = join_states(states or [None] * len(users))
    return queries, Ranker(model, rules_from(DEFAULTS)).rank(queries, states, NOW)


def answers(model, users, arm="", count=4, requests=None):
    """What a worker logs. A request's id is its user's, unless given."""
    queries, ranked = rank(model, users, count)
    asked = (users if requests is None else requests, queries["user"], ranked.moments)
    ads = model.catalog.lookup.keys[ranked.ads]
    packed = pack(asked, np.diff(ranked.starts), ads, ranked.fields, ranked.propensities)
    return Served(model.version, arm, *packed)


def as_read(served):
    return [decode(record) for record in encode(served)]


def report(user, ad, kind, time=NOW, request=None):
    request = user if request is None else request
    fields = {"request": int(request), "user": int(user), "ad": int(ad), "kind": kind}
    return json.dumps(fields | {"time": time}).encode()


def reports(served, kind, every=1):
    users = np.repeat(served.requests["user"], served.requests["items"])
    return [report(*pair, kind) for pair in zip(users, served.items["ad"], strict=True)][::every]


def feed(learner, *steps):
    """Each step is a Served, or a list of feedback lines."""
    for step in steps:
        if isinstance(step, Served):
            for served in as_read(step):
                learner.take_served(served)
        else:
            decoded = decode_feedback(pa.array([b"\n".join(step)]), np.array([NOW]))
            assert not decoded.rejects
            learner.take_feedback(decoded.users, decoded.actions)
    return learner
