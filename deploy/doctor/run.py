"""Every check in turn. One that needs a server is left out while that server is down."""

from collections.abc import Iterator
from contextlib import closing
from importlib.util import find_spec
from itertools import islice

from kafka.errors import KafkaError, UnknownTopicOrPartitionError

from freshrank.deploy.doctor.brokers import check_kafka
from freshrank.deploy.doctor.finding import Finding
from freshrank.deploy.doctor.state import check_redis
from freshrank.deploy.java import SUPPORTED_VERSIONS, installed_home
from freshrank.schemas.errors import UserError
from freshrank.schemas.settings import Settings
from freshrank.stores.dead_letters import waiting_letters
from freshrank.stores.health import HealthProbe
from freshrank.stores.models import ModelStore
from freshrank.stores.redis_client import REDIS_ERRORS

_COUNTED_LETTERS = 1000


def examine(settings: Settings) -> Iterator[Finding]:
    yield _java()
    up = set()
    for server, address, setting, check in (
        ("kafka", settings.kafka.bootstrap, "kafka.bootstrap", check_kafka),
        ("redis", settings.redis.url, "redis.url", check_redis),
    ):
        if not address:
            cure = f"Run `freshrank up`, or set `{setting}` to a server of your own."
            yield Finding(server, "fail", f"{server.title()} is not running.", cure)
            continue
        try:
            yield from check(settings)
            up.add(server)
        except UserError as error:
            yield _failure(server, error)
        except (KafkaError, *REDIS_ERRORS) as error:
            cure = "Read the server's log, and check what this user is allowed to do."
            yield Finding(server, "fail", f"{server.title()} failed: {error}", cure)
    yield _model(settings)
    if "kafka" in up:
        yield from _dead_letters(settings)
    if len(up) == 2:
        yield from _processes(settings)


def _failure(check: str, error: object) -> Finding:
    """Our errors give the cause in their first sentence, and then the cure."""
    cause, stop, cure = str(error).partition(". ")
    return Finding(check, "fail", cause + stop.strip(), cure)


def _java() -> Finding:
    if home := installed_home():
        return Finding("java", "ok", f"Spark and the local Kafka use {home}.")
    return Finding(
        "java",
        "warn",
        f"Neither JAVA_HOME nor PATH has Java {' or '.join(SUPPORTED_VERSIONS)}, so freshrank "
        "uses a JDK of its own, which it downloads once.",
        "On a machine that cannot download, install a JDK and set JAVA_HOME.",
    )


def _model(settings: Settings) -> Finding:
    try:
        store = ModelStore(settings)
        if not (version := store.live_version()):
            detail = f"No model is live in {store.place}."
            return Finding("model", "fail", detail, "Run `freshrank train DIR`.")
        ranker = store.load(version).reranker
        trained = store.manifest(version).created
    except UserError as error:
        return _failure("model", error)
    if ranker and ranker.runtime == "network" and not find_spec("onnxruntime"):
        detail = f"{version} ranks with {ranker.name}, which needs ONNX Runtime to serve."
        cure = "Install freshrank with its `onnx` extra. `./run serve` does that by itself."
        return Finding("model", "warn", detail, cure)
    detail = f"{version}, trained {trained:%Y-%m-%d}, is live, intact and fits the settings."
    return Finding("model", "ok", detail)


def _dead_letters(settings: Settings) -> Iterator[Finding]:
    try:
        count = sum(1 for _ in islice(waiting_letters(settings), _COUNTED_LETTERS))
    except UnknownTopicOrPartitionError:
        return  # the check of the topics has named it
    except (KafkaError, UserError) as error:
        cure = "Check that this user may read the dead-letters, resent and erasures topics."
        yield Finding("dead-letters", "warn", f"They cannot be read: {error}", cure)
        return
    if count:
        detail = f"Lines that were refused: {count:,}{' or more' * (count == _COUNTED_LETTERS)}."
        cure = "`freshrank dead-letters list` says why. Mend that, then run `dead-letters resend`."
        yield Finding("dead-letters", "warn", detail, cure)
    else:
        yield Finding("dead-letters", "ok", "None is waiting.")


def _processes(settings: Settings) -> Iterator[Finding]:
    with closing(HealthProbe(settings)) as probe:
        health = probe.read()
    yield from (_failure(server, problem) for server, problem in health.problems.items())
    if health.lag is not None:
        waiting = f"{health.lag:,} records are waiting."
        if health.streaming:
            yield Finding("stream", "ok", f"A streaming job runs. {waiting}")
        else:
            cure = "Run `freshrank stream`. If one is running, read its log."
            yield Finding("stream", "warn", f"No streaming job is at work. {waiting}", cure)
    if health.workers:
        yield Finding("workers", "ok", f"Workers answering requests: {health.workers}.")
    elif health.workers == 0:
        yield Finding("workers", "warn", "No worker answers requests.", "Run `freshrank serve`.")
