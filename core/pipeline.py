"""The compiled steps of a request: read the state, filter, gather, score, choose, explore."""

from typing import NamedTuple

from freshrank.core.arrays import Floats, Ints, Longs, Records, as_int, keep_best, sigmoid
from freshrank.core.candidates import (
    EXPLORED,
    OFFERED,
    Candidates,
    expand_plan,
    interest_in,
    put,
    take_offers,
    take_own,
)
from freshrank.core.catalog import Catalog
from freshrank.core.exploration import count_rivals, draw, fill_pool
from freshrank.core.fatigue import Wear, apply_fatigue
from freshrank.core.features import fill_ad, fill_pair, fill_user
from freshrank.core.filling import sweep
from freshrank.core.filters import Sieve, has_included, hold, is_limited, set_sieve, unbar
from freshrank.core.fold import settle
from freshrank.core.ids import NO_ID
from freshrank.core.jit import inner_kernel, lean_kernel
from freshrank.core.linear import Linear
from freshrank.core.lookup import ABSENT
from freshrank.core.profiles import segment_of
from freshrank.core.recall import CANDIDATES, Planner, make_plan
from freshrank.core.reranking import SHORTLIST, fill_recent
from freshrank.core.rules import Rules
from freshrank.core.scoring import Scorer, score_ads
from freshrank.core.selection import Chooser, appraise, choose, release, reopen
from freshrank.core.session import apply_session, moment
from freshrank.core.state import States, User, unpack
from freshrank.core.wishes import NOT_GIVEN, OWN_ADS, SESSION, Offers, Wishes, listed

KNOWN, UNKNOWN, UNREADABLE, EXPORTED = range(4)
# With a re-ranker a batch runs twice: for its shortlists, which then come back as offers.
ALONE, BEFORE_RERANKER, AFTER_RERANKER = range(3)
_OFFERS, _OWN, _RECALL, _FILL = range(4)


class Ranked(NamedTuple):
    """Query i's ads, best first, are `ads[starts[i]:starts[i + 1]]`."""

    starts: Longs
    ads: Ints
    scores: Floats
    origins: Ints
    fields: Ints  # each ad's row of FIELDS, as it was scored
    propensities: Floats  # the chance that the list would hold the ad
    standing: Ints  # by query: KNOWN, UNKNOWN (no events), UNREADABLE or EXPORTED
    moments: Longs  # by query: the Unix second as of which it was ranked


class Batch(NamedTuple):
    queries: Records
    states: States
    profiles: Records
    wishes: Wishes
    offers: Offers
    wall_clock: int
    stage: int
    # Written before a re-ranker: each list's length within its shortlist, and the user's steps.
    lengths: Ints
    recent: Ints


class Room(NamedTuple):
    user: User
    spare: User
    planner: Planner
    sieve: Sieve
    wear: Wear
    found: Candidates
    scorer: Scorer
    chooser: Chooser
    pool: Ints
    counts: Longs  # by pick, its impressions and clicks


@inner_kernel
def _read_user(
    batch: Batch, i: int, catalog: Catalog, rules: Rules, room: Room, out: Ranked
) -> int:
    """Readies the user and the sieve, and returns the query's moment."""
    user, states, wishes = room.user, batch.states, batch.wishes
    wish = wishes.records[wishes.places[i]]
    readable = unpack(states.words, states.starts[i], states.starts[i + 1], user)
    if wish["sizes"][SESSION] > 0:
        apply_session(user, wishes.events[listed(wish, as_int(SESSION))], rules, room.spare)
    out.standing[i] = UNREADABLE if not readable else KNOWN if user.header[0]["events"] else UNKNOWN
    now = out.moments[i] = batch.queries[i]["time"] or moment(user, batch.wall_clock)
    settle(user, now, rules)
    if user.header[0]["model"] != room.planner.tag:
        make_plan(user, catalog, room.planner, rules, user)
    set_sieve(room.sieve, wish, wishes.rows)
    apply_fatigue(user, now, catalog, rules.fatigue, room.wear, room.sieve)
    return as_int(now)


@inner_kernel
def _make_list(
    batch: Batch,
    i: int,
    now: int,
    drawn: int,
    catalog: Catalog,
    linear: Linear,
    rules: Rules,
    room: Room,
) -> tuple[int, int]:
    """Tries one source after another until the list is full. Counts the candidates and picks."""
    user, found, sieve, chooser = room.user, room.found, room.sieve, room.chooser
    wish, rows = batch.wishes.records[batch.wishes.places[i]], batch.wishes.rows
    wanted, limited, learnt = batch.queries[i]["count"], is_limited(sieve), len(linear.weights) > 0
    included, reranked = has_included(sieve), batch.stage == AFTER_RERANKER
    source = _RECALL if wish["sizes"][OWN_ADS] == NOT_GIVEN else _OWN
    if reranked or batch.offers.starts[i + 1] > batch.offers.starts[i]:
        source = _OFFERS
    count = chosen = as_int(0)
    while True:
        start = count if source == _FILL else as_int(0)
        if source == _OFFERS:
            count = take_offers(batch.offers, i, catalog, sieve, found)
        elif source == _OWN:
            own = rows[listed(wish, as_int(OWN_ADS))]
            count = take_own(own, learnt, user, catalog, sieve, found)
        elif source == _RECALL:
            count = expand_plan(user, segment_of(batch.profiles[i]), catalog, sieve, found)
        if source == _FILL or (source == _RECALL and included and count < CANDIDATES):
            fitting = limited and source == _FILL
            limit = start + (wanted - chosen if fitting else CANDIDATES)
            count = sweep(wish, batch.wishes, fitting, catalog, sieve, found, count, limit)
        if source == _RECALL and drawn != ABSENT:
            count = put(found, count, drawn, as_int(EXPLORED), interest_in(user, catalog, drawn))
        if learnt and source != _OFFERS:
            ads, logits = found.ads[start:count], found.scores[start:count]
            score_ads(user, ads, now, catalog, linear, rules, room.scorer, logits)
        logits_now = learnt and not _is_exported(found, count)
        appraise(found, start, count, logits_now, catalog, rules, sieve, chooser)
        release(found, chooser.picks[:chosen], catalog, sieve)
        reopen(chooser, start, chosen)
        for attempt in range(2):
            chosen = choose(found, count, as_int(0), wanted, limited, catalog, sieve, chooser)
            if chosen == wanted or attempt or not reranked:
                break
            # In their new order the ads block one another. The first ones are known to fit.
            release(found, chooser.picks[:chosen], catalog, sieve)
            for place in range(count):
                chooser.closed[place] = place >= wanted or found.origins[place] == EXPLORED
        if chosen >= min(wanted, len(catalog.popular)) or reranked or source in (_OWN, _FILL):
            return count, chosen
        if source == _RECALL and included and not limited:
            return count, chosen  # it has every ad that qualifies
        if source == _OFFERS:
            release(found, chooser.picks[:chosen], catalog, sieve)
            source, chosen = _RECALL, as_int(0)
        else:
            source = _FILL


@inner_kernel
def _is_exported(found: Candidates, count: int) -> bool:
    return bool(count > 0 and found.origins[0] == OFFERED)


@inner_kernel
def _place_of_drawn(found: Candidates, count: int, drawn: int) -> int:
    for place in range(count if drawn != ABSENT else 0):
        if found.origins[place] == EXPLORED and found.ads[place] == drawn:
            return place
    return ABSENT


@inner_kernel
def _write(
    picks: Ints,
    at: int,
    now: int,
    as_rates: bool,
    catalog: Catalog,
    linear: Linear,
    rules: Rules,
    room: Room,
    out: Ranked,
) -> int:
    found, scorer = room.found, room.scorer
    for i in range(len(picks)):
        place = picks[i]
        score, ad = found.scores[place], as_int(found.ads[place])
        out.ads[at + i], out.origins[at + i] = ad, found.origins[place]
        out.scores[at + i] = sigmoid(score) if as_rates else score
        # Read here, so that the waits for these scattered counts overlap.
        room.counts[i, 0] = catalog.details[ad]["shown"]
        room.counts[i, 1] = catalog.details[ad]["clicked"]
    for i in range(len(picks)):
        ad, fields = as_int(out.ads[at + i]), out.fields[at + i]
        for field in range(len(fields)):
            fields[field] = scorer.fields[field]
        fill_pair(room.user, ad, now, catalog, rules, scorer.past, fields)
        fill_ad(catalog, ad, room.counts[i, 0], room.counts[i, 1], linear.overall_ctr, fields)
    return at + len(picks)


@lean_kernel
def run_batch(
    batch: Batch, catalog: Catalog, linear: Linear, rules: Rules, room: Room, out: Ranked
) -> None:
    user, found, sieve, chooser = room.user, room.found, room.sieve, room.chooser
    wishes, picks, past = batch.wishes, chooser.picks, room.scorer.past
    for i in range(len(batch.queries)):
        query, wish, seed = batch.queries[i], wishes.records[wishes.places[i]], wishes.seeds[i]
        now, wanted = _read_user(batch, i, catalog, rules, room, out), query["count"]
        profile, overall, fields = batch.profiles[i], linear.overall_ctr, room.scorer.fields
        fill_user(user, profile, query["slot"], now, catalog, overall, rules, past, fields)

        # Exploring teaches nothing unless this user's impressions are reported.
        size, chance = as_int(0), min(rules.explore_share * wanted, 1.0)
        free = seed != NO_ID and wish["sizes"][OWN_ADS] == NOT_GIVEN
        if free and chance > 0 and user.header[0]["shown"]:
            key, rows = query["user"], wishes.rows
            size = fill_pool(user, key, wish, rows, catalog, rules, sieve, room.pool)
        pool = room.pool[:size]
        drawn = draw(pool, chance, seed, query["user"])

        count, chosen = _make_list(batch, i, now, drawn, catalog, linear, rules, room)
        exported, place = _is_exported(found, count), _place_of_drawn(found, count, drawn)
        if exported:
            out.standing[i] = EXPORTED
        at, written = out.starts[i], chosen
        if batch.stage == BEFORE_RERANKER:
            batch.lengths[i], most = chosen, max(wanted, SHORTLIST) * (not exported)
            written = choose(found, count, chosen, most, False, catalog, sieve, chooser)
            picks[written] = place
            written += place != ABSENT
            if len(batch.recent):
                fill_recent(user, now, catalog, rules, batch.recent[i])
        elif size and chosen == wanted and not exported:
            rivals, same = count_rivals(pool, drawn, found, picks[:chosen], catalog, sieve)
            if same and place != ABSENT:
                hold(sieve, catalog, as_int(found.ads[picks[chosen - 1]]), as_int(-1))
                hold(sieve, catalog, drawn, as_int(1))
                keep_best(picks[:chosen], chosen - 1, chooser.values, place)
                for rank in range(chosen):
                    if picks[rank] == place:
                        out.propensities[at + rank] = chance * same / size
            else:
                out.propensities[at + chosen - 1] = 1 - chance * rivals / size
        release(found, picks[:chosen], catalog, sieve)
        unbar(sieve, found.ads[:count])
        as_rates = len(linear.weights) > 0 and not exported and batch.stage != BEFORE_RERANKER
        context = (catalog, linear, rules, room, out)
        out.starts[i + 1] = _write(picks[:written], at, now, as_rates, *context)
