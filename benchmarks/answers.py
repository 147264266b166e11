"""Checks that timed answers are right."""

import time
from collections.abc import Iterable, Sequence

import msgspec
import numpy as np
from msgspec.structs import replace

from freshrank.schemas.messages import Request, Response
from freshrank.schemas.settings import Settings
from freshrank.serving.recommender import Recommender
from freshrank.stores.models import LiveModel
from freshrank.stores.models.live import as_trained

_RANKED_AGAIN = 5000

decoded = msgspec.json.Decoder(Response).decode


def check_form(responses: Iterable[Response], fallback: str | None = None) -> None:
    for response in responses:
        rates = [item.ctr for item in response.items]
        assert len(rates) == 10, response
        assert rates == sorted(rates, reverse=True), response
        assert response.fallback == fallback, response


def trained_model(settings: Settings) -> LiveModel:
    """It does not follow Kafka, so it leaves nothing running beside later measurements."""
    return as_trained(settings, ranks=True)


def check_answers(
    settings: Settings, requests: Sequence[Request], responses: Sequence[Response], since: float
) -> None:
    """Ranks an even sample of the requests in this process, on the state that Redis has now.

    A user with no old events is ranked as of the wall clock, so an answer that differs may still
    be right for some second `since` the worker started.
    """
    pairs = list(zip(requests, responses, strict=True))
    assert pairs
    assert all((request.id, request.user) == (it.id, it.user) for request, it in pairs)
    live = trained_model(settings)
    recommender, is_right = Recommender(settings, live), Response.__eq__
    if live.current().reranker:
        is_right = _has_same_rates
    wrong = pairs[:: max(1, len(pairs) // _RANKED_AGAIN)]
    for moment in (None, *range(int(since), int(time.time()) + 1)):
        direct = recommender.answer([replace(it, time=it.time or moment) for it, _ in wrong])
        wrong = [pair for pair, it in zip(wrong, direct, strict=True) if not is_right(pair[1], it)]
    assert not wrong, f"{len(wrong):,} answers differ from a direct ranking, such as {wrong[0]}"


def _has_same_rates(given: Response, direct: Response) -> bool:
    """A network's last digits depend on the size of its batch, and may swap two ads."""
    rates = ([item.ctr for item in it.items] for it in (given, direct))
    return len(given.items) == len(direct.items) and np.allclose(*rates, rtol=1e-4)
