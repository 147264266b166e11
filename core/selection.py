"""Chooses a list from scored candidates: the most valuable first, within the limits."""

import math
from typing import NamedTuple

import numpy as np

from freshrank.core.arrays import Floats, Ints, Records, as_int, keep_best, sigmoid
from freshrank.core.candidates import EXPLORED, ROOM, Candidates
from freshrank.core.catalog import Catalog
from freshrank.core.filters import DAMPED, Sieve, has_room, hold
from freshrank.core.jit import inner_kernel
from freshrank.core.recall import CANDIDATES
from freshrank.core.rules import Rules
from freshrank.core.state import CATEGORY


class Chooser(NamedTuple):
    """Room for one choice. Everything is by, or of, the candidates' places."""

    values: Floats
    closed: Records  # whether it is chosen already, or cannot be
    picks: Ints  # the list
    best: Ints


def new_chooser() -> Chooser:
    picks, best = np.zeros((2, CANDIDATES + 1), np.int32)
    return Chooser(np.zeros(ROOM, np.float32), np.zeros(ROOM, np.bool_), picks, best)


@inner_kernel
def appraise(
    found: Candidates,
    start: int,
    end: int,
    logits: bool,
    catalog: Catalog,
    rules: Rules,
    sieve: Sieve,
    chooser: Chooser,
) -> None:
    """Values some candidates and opens them to choice. `logits` says what their scores are."""
    for place in range(start, end):
        chooser.values[place] = found.scores[place]
        chooser.closed[place] = found.origins[place] == EXPLORED
    for place in range(start, end if catalog.has_bids or sieve.terms[0]["damped"] else start):
        ad, score = found.ads[place], found.scores[place]
        value = sigmoid(score) if logits else score
        if catalog.has_bids:
            bid = catalog.details[ad]["bid"]
            value *= rules.default_bid if math.isnan(bid) else bid
        if sieve.marks[CATEGORY, catalog.cards[ad]["category"]] & DAMPED:
            value *= rules.fatigue.purchase_factor
        chooser.values[place] = value


@inner_kernel
def choose(
    found: Candidates,
    count: int,
    chosen: int,
    wanted: int,
    limited: bool,
    catalog: Catalog,
    sieve: Sieve,
    chooser: Chooser,
) -> int:
    """Adds open candidates to `chosen` picks, and returns how many there now are.

    If `limited`, it passes over those that have no room, and holds the others: see `release`.
    """
    while chosen < wanted:
        best, kept = chooser.best[: wanted - chosen], as_int(0)
        for place in range(count):
            if chooser.closed[place]:
                continue
            if not limited or has_room(sieve, catalog, as_int(found.ads[place])):
                kept = keep_best(best, kept, chooser.values, place)
        for place in best[:kept]:
            ad = as_int(found.ads[place])
            if limited:
                if not has_room(sieve, catalog, ad):
                    continue
                hold(sieve, catalog, ad, as_int(1))
            chooser.closed[place], chooser.picks[chosen] = True, place
            chosen += 1
        if kept < len(best):
            break
    return chosen


@inner_kernel
def release(found: Candidates, picks: Ints, catalog: Catalog, sieve: Sieve) -> None:
    for place in picks:
        hold(sieve, catalog, as_int(found.ads[place]), as_int(-1))


@inner_kernel
def reopen(chooser: Chooser, count: int, chosen: int) -> None:
    """Leaves open only the picks. They fit together, so a second choice loses none to a limit."""
    chooser.closed[:count] = True
    for place in chooser.picks[:chosen]:
        chooser.closed[place] = False
