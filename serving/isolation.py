"""Keeps one request's fault from the others of its batch."""

import logging
from collections.abc import Sequence

from freshrank.schemas.messages import Request, Response
from freshrank.serving.metrics import ERRORS, Answer

log = logging.getLogger(__name__)

FAILED = "Ranking failed. The worker's log has the cause."


def isolated(answer: Answer, via: str) -> Answer:
    """Never raises: a request that ended a worker would be read by the next, and end that too."""

    def answer_apart(requests: Sequence[Request]) -> list[Response]:
        try:
            return answer(requests)
        except Exception:
            if len(requests) > 1:
                return [answer_apart([request])[0] for request in requests]
            log.exception("Could not answer a request.")
        ERRORS.labels(via, "internal-server-error").inc()
        return [Response(v=1, id=requests[0].id, user=requests[0].user, items=[], error=FAILED)]

    return answer_apart
