"""The console: a page that `serve` gives at `/`, and the endpoints that only it needs."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from freshrank.schemas.settings import Settings
from freshrank.serving.console.files import file_endpoints
from freshrank.serving.console.history import History
from freshrank.serving.console.people import People
from freshrank.serving.console.results import result_endpoints
from freshrank.serving.console.things import thing_endpoints
from freshrank.serving.console.versions import version_endpoints
from freshrank.serving.http import Endpoint
from freshrank.stores.models import LiveModel


@contextmanager
def console(settings: Settings, live: LiveModel) -> Iterator[list[Endpoint]]:
    """The pipeline's health is sampled for as long as the block lasts."""
    with closing(History(settings, live)) as history, closing(People(settings)) as people:
        yield [
            *file_endpoints(),
            *history.endpoints(),
            *people.endpoints(),
            *thing_endpoints(settings, live),
            *version_endpoints(settings),
            *result_endpoints(settings, live),
        ]
