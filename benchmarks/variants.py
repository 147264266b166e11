"""Each kind of request through the topics, beside the usual one."""

from collections.abc import Iterator

import numpy as np
from msgspec.structs import replace

from benchmarks.answers import check_form
from benchmarks.result import Result
from benchmarks.rig import rig
from benchmarks.serve import answer_backlog, usual_requests
from benchmarks.stream import streamed
from freshrank.core.ids import NO_ID
from freshrank.core.recall import CANDIDATES
from freshrank.schemas.messages import Choice, Request, Response, SessionEvent

_REQUESTS, _CANDIDATE_LISTS = 40_000, 1000
_CATEGORIES, _BRANDS, _PER_BRAND, _SESSION_EVENTS = 3, 5, 2, 5


def _answered(requests: list[Request]) -> tuple[float, list[Response]]:
    return answer_backlog(rig().fresh(state_of=streamed()), requests)


def _browsed(column: str, shape: tuple[int, ...]) -> list:
    """Ids drawn as often as users browse them."""
    ids = rig().log[column].to_numpy()
    return np.random.default_rng(1).choice(ids[ids != NO_ID], shape).tolist()


def _filtered(usual: list[Request], _: list[Response]) -> tuple[float, str]:
    ads = rig().dataset.ads.read(["ad", "category", "brand", "price"]).sort_by("ad")
    ids, category, brand, price = (column.to_numpy() for column in ads.columns)
    limits = {"max_price": float(np.nanmedian(price)), "max_per_brand": _PER_BRAND}
    wanted = _browsed("category", (len(usual), _CATEGORIES))
    unwanted = _browsed("brand", (len(usual), _BRANDS))
    requests = [
        replace(it, include=Choice(categories=yes), exclude=Choice(brands=no), **limits)
        for it, yes, no in zip(usual, wanted, unwanted, strict=True)
    ]
    rate, responses = _answered(requests)
    for response, yes, no in zip(responses, wanted, unwanted, strict=True):
        rows = ids.searchsorted([item.ad for item in response.items])
        assert set(category[rows].tolist()) <= set(yes)
        assert set(brand[rows].tolist()).isdisjoint(no)
        assert (price[rows] <= limits["max_price"]).all()
    length = np.mean([len(it.items) for it in responses])
    assert length > 5
    return rate, (
        f"{_CATEGORIES} categories in, {_BRANDS} brands out, the cheaper half, "
        f"{_PER_BRAND} a brand; {length:.1f} ads an answer"
    )


def _explained(usual: list[Request], _: list[Response]) -> tuple[float, str]:
    rate, responses = _answered([replace(it, explain=True) for it in usual])
    check_form(responses)
    items = [item for it in responses for item in it.items]
    logits = np.array([sum(term.value for term in it.why.contributions) for it in items])
    assert np.allclose(1 / (1 + np.exp(-logits)), [it.ctr for it in items], rtol=0.01)
    return rate, "reasons for each of ten ads"


def _session(usual: list[Request], answers: list[Response]) -> tuple[float, str]:
    shape = (len(usual), _SESSION_EVENTS)
    sessions = zip(_browsed("category", shape), _browsed("brand", shape), strict=True)
    requests = [
        replace(
            request,
            events=[
                SessionEvent("pv", category=category, brand=brand, id=number)
                for number, (category, brand) in enumerate(zip(*session, strict=True))
            ],
        )
        for request, session in zip(usual, sessions, strict=True)
    ]
    rate, responses = _answered(requests)
    check_form(responses)
    changed = np.mean([it != other for it, other in zip(responses, answers, strict=True)])
    assert changed > 0.5
    return rate, f"{_SESSION_EVENTS} new events a request, which change {changed:.0%} of answers"


def _candidates(usual: list[Request], _: list[Response]) -> tuple[float, str]:
    ads = rig().model.catalog.lookup.keys
    lists = np.random.default_rng(2).choice(ads, (_CANDIDATE_LISTS, CANDIDATES)).tolist()
    requests = [replace(it, candidates=lists[it.id % len(lists)]) for it in usual]
    rate, responses = _answered(requests)
    check_form(responses)
    given = list(map(set, lists))
    assert all(item.ad in given[it.id % len(lists)] for it in responses for item in it.items)
    return rate, f"{CANDIDATES} given ads from all over the catalog"


def _unknown_users(usual: list[Request], _: list[Response]) -> tuple[float, str]:
    rate, responses = _answered([replace(it, user=10**12 + it.id) for it in usual])
    check_form(responses, fallback="unknown-user")
    return rate, "each of another user, with no state"


def run() -> Iterator[Result]:
    usual = usual_requests(_REQUESTS)
    baseline, answers = _answered(usual)
    check_form(answers)
    for variant in (_filtered, _explained, _session, _candidates, _unknown_users):
        rate, note = variant(usual, answers)
        name = "requests" + variant.__name__.replace("_", "-")
        yield Result(name, rate, "requests/s", baseline, f"{note}; baseline: usual requests")
