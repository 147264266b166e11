"""Keeps the learner going: after any failure it starts again from its checkpoint."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import closing, contextmanager, nullcontext

from kafka.errors import KafkaError

from freshrank.schemas.errors import UserError
from freshrank.schemas.settings import Settings
from freshrank.stores import kafka
from freshrank.stores.learnt.checkpoints import Checkpoints, read_status
from freshrank.stores.models.live import as_trained
from freshrank.stores.progress import progress
from freshrank.streaming.learner.lanes import READER, TOPICS, TopicsChanged
from freshrank.streaming.learner.session import METER, Session, Superseded

_log = logging.getLogger(__name__)
_RETRY_SECONDS, _STOP_SECONDS = 2, 20
_PRODUCER = {"max_block_ms": 10_000, "request_timeout_ms": 5000, "delivery_timeout_ms": 15_000}
_ATTEMPTS = 5  # only --until-caught-up gives up


def run(
    settings: Settings, stopping: Callable[[], bool] = lambda: False, until_caught_up: bool = False
) -> None:
    """Learns until `stopping`, or until the backlog at its start is learnt."""
    live = as_trained(settings)
    session: Session | None = None
    own_run, failures, told = 0, 0, ""
    while not stopping():
        try:
            if own_run and Checkpoints(settings).latest_run() > own_run:
                if until_caught_up:
                    return
                _stand_by(settings, stopping)
                own_run = 0
                continue
            with (
                kafka.admin(settings) as admin,
                closing(kafka.consumer(settings, **READER)) as reader,
                kafka.sending(settings, **_PRODUCER) as producer,
            ):
                kafka.create_missing(admin, settings, *TOPICS, "learnt", "dead-letters")
                session = Session(settings, live, (admin, reader, producer))
                session.work(stopping, until_caught_up)
                return
        except Superseded:
            _log.info("Another learner has started. This one stands by.")
        except Exception as error:  # serving goes on without the learner, so it keeps trying
            METER.failed()
            failures += 1
            if until_caught_up and failures == _ATTEMPTS:
                raise UserError(f"Online learning keeps failing: {error}") from error
            if str(error) != told:
                unforeseen = not isinstance(error, KafkaError | TopicsChanged | UserError)
                _log.warning(
                    "The learner starts again from its checkpoint, after: %s",
                    error,
                    exc_info=unforeseen,
                )
            told = str(error)
            time.sleep(_RETRY_SECONDS)
        own_run, session = (session.run if session else 0) or own_run, None


def _stand_by(settings: Settings, stopping: Callable[[], bool]) -> None:
    """Waits until the other learner has stopped, or fallen silent."""
    while not stopping():
        time.sleep(_RETRY_SECONDS)
        if not ((status := read_status(settings)) and status.running):
            _log.info("The other learner has gone. This one takes over.")
            return


@contextmanager
def learning(
    settings: Settings, until_caught_up: bool = False, stopping: Callable[[], bool] = lambda: False
) -> Iterator[None]:
    """Runs the learner on a thread, if it is enabled. Leaving waits for `until_caught_up`."""
    if not settings.learn.enabled:
        yield
        return
    stop, outcome = threading.Event(), Future[None]()

    def work() -> None:
        try:
            run(settings, lambda: stop.is_set() or stopping(), until_caught_up)
            outcome.set_result(None)
        except BaseException as error:
            outcome.set_exception(error)

    thread = threading.Thread(None, work, "learner", daemon=True)
    thread.start()
    try:
        yield
        if until_caught_up:
            with nullcontext() if outcome.done() else progress("Learning from the backlog"):
                outcome.result()
    finally:
        stop.set()
        thread.join(_STOP_SECONDS)
