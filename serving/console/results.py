"""What the streaming job has found from feedback: online learning's standing, and experiments."""

from functools import partial

from freshrank.schemas.experiments import Report
from freshrank.schemas.learning import Status
from freshrank.schemas.settings import Settings
from freshrank.serving.http import Endpoint
from freshrank.stores.experiment_reports import reports
from freshrank.stores.learnt import read_status


def result_endpoints(settings: Settings) -> list[Endpoint]:
    damaged = {422: "A file in `models.dir` is damaged"}
    return [
        Endpoint(
            "GET",
            "/v1/console/learning",
            partial(read_status, settings),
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
