"""OpenAPI and AsyncAPI, and a worker that has keys."""

import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import jsonschema
import pytest
from msgspec.structs import replace

from freshrank.cli.stack import local_stack, with_services
from freshrank.serving.client import Client, RefusedError
from freshrank.stores.models import ModelStore
from freshrank.stores.redis_client import connect
from tests.api.workers import call, serving
from tests.core.shop import shop
from tests.runner import Cli

KEY = {"Authorization": "Bearer s3cret", "Host": "a-service"}
# 422 is for what no schema can say, such as that a time is not in the future.
SCHEMATHESIS = f"""
hooks = '{Path(__file__).with_name("whole_numbers.py")}'
[checks]
positive_data_acceptance.expected-statuses = ["2xx", "404", "409", "422"]
"""


@pytest.fixture(scope="module")
def keyed(new_settings, tmp_path_factory):
    """A worker with a Redis and topics of its own, so that what is done to it harms no other."""
    own = new_settings()
    own = replace(own, redis=replace(own.redis, url=""))
    ModelStore(own).publish(shop(), own, "data", {})
    env = {"FRESHRANK_SERVE_API_KEY": "s3cret\n", "FRESHRANK_SERVE_ADMIN_KEY": "t0p"}
    with Cli(own, tmp_path_factory.mktemp("keyed")) as runner:
        local_stack(own).up(["redis"])
        with serving(runner, env=env, stop=signal.SIGINT) as url:
            yield url, with_services(own)


def test_schemathesis_finds_no_fault(keyed, tmp_path):
    (tmp_path / "schemathesis.toml").write_text(SCHEMATHESIS)
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{keyed[0]}/openapi.json"]
    command += ["--header=Authorization: Bearer t0p", "--checks=all", "--phases=fuzzing"]
    command += ["--max-examples=10", "--seed=1", "--generation-database=none"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert run.returncode == 0, run.stdout + run.stderr


def test_the_description_says_truly_which_key_each_call_needs(keyed):
    url, found = keyed[0], {}
    for path, operations in call(url, "/openapi.json", KEY).json["paths"].items():
        for method, operation in operations.items():
            statuses = [call(url, path, key, method.upper()).status for key in ({}, KEY)]
            found[path] = "adminKey" if statuses[1] == 403 else "publicKey" * (statuses[0] == 401)
            assert operation["security"] == ([{found[path]: []}] if found[path] else [])
    assert {path for path in found if not found[path]} == {"/healthz", "/readyz"}
    assert {found[f"/v1/{it}"] for it in ("user", "catalog", "profiles")} == {"adminKey"}


def test_the_client_sends_its_key(keyed):
    with Client(keyed[0], api_key="s3cret") as holder, Client(keyed[0]) as stranger:
        assert holder.recommend(1).items
        with pytest.raises(RefusedError, match="API key"):
            stranger.recommend(1)


def test_a_stalled_redis_blocks_no_probe(keyed):
    url, settings = keyed
    with closing(connect(settings)) as redis, ThreadPoolExecutor(1) as caller:
        redis.client_pause(3000)
        stalled, probes = caller.submit(call, url, "/v1/recommend?user=1", KEY), 0
        while not stalled.done():
            assert call(url, "/healthz").status == call(url, "/readyz").status == 200
            probes += 1
    assert probes > 5
    assert stalled.result().json["fallback"] == "state-unavailable"


def test_asyncapi_names_the_real_topics_and_fits_their_messages(cli, url):
    [document] = cli.json("schema", "asyncapi")
    assert call(url, "/asyncapi.json").json == document

    def follow(reference):
        found = document
        for step in reference["$ref"].split("/")[1:]:
            found = found[step]
        return found

    def fits(channel, value):
        [message] = map(follow, follow(channel)["messages"].values())
        schema = message["payload"] | {"components": document["components"]}
        return jsonschema.Draft7Validator(schema).is_valid(value)

    asking = document["operations"]["requests"]
    assert follow(asking["channel"])["address"] == cli.settings.kafka.topic("requests")
    assert fits(asking["channel"], {"id": 1, "user": 7})
    assert fits(asking["reply"]["channel"], call(url, "/v1/recommend?user=7").json)
    assert not any(fits(it["channel"], {"v": 1}) for it in document["operations"].values())
