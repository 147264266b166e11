"""What the streaming job has found from feedback: online learning's standing, and experiments."""

from functools import partial

from msgspec.structs import replace

from freshrank.schemas.experiments import Report
from freshrank.schemas.learning import Status
from freshrank.schemas.settings import Settings
from freshrank.serving.http import Endpoint
from freshrank.stores.experiment_reports import reports
from freshrank.stores.learnt import read_status
from freshrank.stores.models import Live


def learning(settings: Settings, live: Live) -> Status | None:
    """The learner says which weights are fit to serve, but this worker's settings decide."""
    status, own = read_status(settings), settings.learn
    if not status or status.serving != "online" or (own.enabled and own.serve):
        return status
    return replace(
        status,
        serving="offline" if live.current().predicts_clicks else "interest",
        reason=f"this worker has `learn.{'serve' if own.enabled else 'enabled'}` off",
    )


def result_endpoints(settings: Settings, live: Live) -> list[Endpoint]:
    damaged = {422: "A file in `models.dir` is damaged"}
    return [
        Endpoint(
            "GET",
            "/v1/console/learning",
            partial(learning, settings, live),
            "admin",
            "Read how online learning stands: null if no learner has run",
            None,
            Status | None,
            damaged,
        ),
        Endpoint(
            "GET",
            "/v1/console/experiments",
            partial(reports, settings),
            "admin",
            "Read each experiment's report, oldest first",
            None,
            list[Report],
            damaged,
        ),
    ]
