"""Starts every part for the demo, and takes it all down again."""

import shutil
import sys
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, closing, contextmanager, nullcontext, suppress
from pathlib import Path

from kafka.errors import KafkaError

from freshrank.cli.common import Context
from freshrank.cli.demo.invitation import invite
from freshrank.cli.demo.story import Story
from freshrank.cli.demo.traffic import Traffic
from freshrank.cli.monitoring import exposing_metrics
from freshrank.cli.sandbox import ANNOUNCEMENT, sandbox_root, sandboxed
from freshrank.cli.stack import local_stack, temporary_services, with_services, with_spark
from freshrank.offline.recall.learning import compile_kernels
from freshrank.offline.train import train_on
from freshrank.producers.replay import replay
from freshrank.producers.simulator import World, simulate
from freshrank.schemas.errors import UserError
from freshrank.schemas.settings import Settings
from freshrank.stores import kafka
from freshrank.stores.home import home_folder
from freshrank.stores.progress import progress, stderr
from freshrank.stores.redis_client import REDIS_ERRORS, connect, primaries
from freshrank.stores.spark import spark_session
from freshrank.stores.tables import ingest
from freshrank.streaming.job import stream
from freshrank.streaming.reconcile import Standing

_USERS, _EVENTS_PER_USER = 3000, 200
_PARTING_SECONDS = 6
_WORKER = "demo-worker"
_PYTHON = (sys.executable, "-P", "-m")


def run_demo(context: Context, directory: str | None, check: bool) -> None:
    began, own = time.monotonic(), context.settings
    stack, name = local_stack(own), f"demo-{uuid.uuid4().hex[:8]}"
    if ANNOUNCEMENT in stack.addresses():
        raise UserError("A demo already runs in this home. Stop it, or set FRESHRANK_HOME.")
    with ExitStack() as parts:
        folder = home_folder(own.home_path, "demo") / name
        folder.mkdir()
        parts.enter_context(stack.processes.announce(ANNOUNCEMENT, name))
        settings = sandboxed(own, name)
        services = parts.enter_context(temporary_services(settings))
        parts.enter_context(_clearing_sandboxes(own, services))
        stack.stop(_WORKER)
        parts.callback(stack.stop, _WORKER)
        compiling = stack.processes.spawn(_WORKER, [*_PYTHON, "freshrank.cli.demo.precompile"])
        source = directory or _simulated(folder / "data")
        dataset = ingest(source, settings)
        spark_settings = with_spark(settings, kafka=True)
        with ThreadPoolExecutor(1) as meanwhile:
            meanwhile.submit(compile_kernels, settings)
            parts.enter_context(spark_session(spark_settings, "demo"))
            train_on(dataset, spark_settings)
        with progress("Waiting for Kafka and Redis"):
            settings = services()
        for log in filter(None, (dataset.behaviors, dataset.impressions)):
            replay(log, settings)
        caught_up, over = threading.Event(), threading.Event()

        def report(standing: Standing) -> None:
            if not standing.lag:
                caught_up.set()

        def tell() -> None:
            with (
                progress("Compiling kernels for later runs")
                if compiling.poll() is None
                else nullcontext()
            ):
                while compiling.poll() is None:
                    if over.wait(0.05):
                        return
            stack.processes.spawn(_WORKER, [*_PYTHON, "freshrank.cli", "serve", *context.options])
            with progress("Streaming the logs into Redis"):
                while not (caught_up.wait(0.05) or over.is_set()):
                    pass
            if over.is_set():
                return
            user = Story(context, settings, dataset, began).tell(check)
            if not check:
                world = _world(source) if dataset.simulated else None
                invite(context, settings, user, simulates=world is not None)
                if world:
                    Traffic(world, settings, user).run(over)

        parts.enter_context(exposing_metrics(settings, "stream"))
        parts.callback(stderr.print, "Stopping, and removing the demo's data ...")
        # The job keeps the main thread, where Ctrl-C arrives.
        narrator = ThreadPoolExecutor(1)
        told = narrator.submit(tell)
        parts.callback(narrator.shutdown, wait=False)
        # A visit that is under way must end first, or it would create its topic again.
        parts.callback(wait, [told], timeout=_PARTING_SECONDS)
        parts.callback(over.set)
        stream(settings, report, stopping=lambda: told.done() and (check or bool(told.exception())))
        told.result()


def _simulated(directory: Path) -> str:
    simulate(directory, users=_USERS, events_per_user=_EVENTS_PER_USER)
    return str(directory)


def _world(directory: str) -> World | None:
    """None if the tables lie elsewhere than on local disk, or another simulator wrote them."""
    with suppress(UserError, OSError):
        return World.load(Path(directory).expanduser())
    return None


@contextmanager
def _clearing_sandboxes(own: Settings, services: Callable[[], Settings]) -> Iterator[None]:
    """Removes this demo's data at the end, and that of any earlier one that was killed."""
    try:
        yield
    finally:
        for folder in sandbox_root(own).iterdir():
            with suppress(UserError, KafkaError, *REDIS_ERRORS):
                services()  # they may still be starting
                _delete_topics_and_keys(sandboxed(with_services(own), folder.name))
            shutil.rmtree(folder, ignore_errors=True)
        sandbox_root(own).rmdir()


def _delete_topics_and_keys(settings: Settings) -> None:
    with kafka.admin(settings) as admin:
        if ours := [it for it in admin.list_topics() if it.startswith(settings.kafka.topic(""))]:
            admin.delete_topics(ours)
    with closing(connect(settings)) as client:
        pipeline = client.pipeline(transaction=False)
        for server in primaries(client):
            for key in server.scan_iter(f"{settings.redis.key_prefix}:*", count=10_000):
                pipeline.delete(key)
        pipeline.execute()
