"""One small run on one machine, which every other set-up must equal."""

import pytest

from freshrank.deploy.processes import Processes
from freshrank.offline.train import train
from freshrank.producers.simulator import simulate
from freshrank.stores.tables import ingest
from tests.deployment.runs import Reference, recommendations, replay_and_catch_up
from tests.runner import Cli


@pytest.fixture(scope="package", autouse=True)
def _light_jvms():
    """No JVM here lives long enough to repay an optimising compiler."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JAVA_TOOL_OPTIONS", "-XX:TieredStopAtLevel=1")
        yield


@pytest.fixture(scope="package")
def reference(_light_jvms, request, tmp_path_factory):
    request.getfixturevalue("spark")  # only now, so that its JVM is a light one
    settings, data = request.getfixturevalue("new_settings")(), tmp_path_factory.mktemp("data")
    simulate(data, users=300, events_per_user=60)
    train(str(data), settings)
    made = Reference(data, settings, ingest(str(data), settings).behaviors.rows)
    assert replay_and_catch_up(made.log, settings)["events"] == made.events
    return made


@pytest.fixture(scope="package")
def reference_answers(reference, tmp_path_factory):
    with Cli(reference.settings, tmp_path_factory.mktemp("serve")) as cli:
        answers = recommendations(cli)
    assert any(items and not fallback for _, items, fallback in answers)
    return answers


@pytest.fixture
def processes(tmp_path):
    """Starts other programs, and ends them with the test."""
    made = Processes(tmp_path / "programs")
    yield made
    made.stop(*(entry.name for entry in made.running()))
