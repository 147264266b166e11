"""What the live benchmarks share: simulated data, its model, and servers of their own."""

import functools
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
from msgspec.structs import replace

from freshrank.cli.stack import temporary_services, with_spark
from freshrank.core.model import Model
from freshrank.producers.simulator import simulate
from freshrank.schemas.settings import Settings
from freshrank.schemas.settings.data import DataSettings
from freshrank.schemas.settings.training import ModelSettings
from freshrank.stores import kafka
from freshrank.stores.models import LiveModel, ModelStore
from freshrank.stores.tables import Dataset, ingest

USERS, ADS, EVENTS_PER_USER = 200_000, 846_811, 25

lifetime = ExitStack()
with_baseline = True


@dataclass(frozen=True)
class Rig:
    settings: Settings
    dataset: Dataset
    model: Model

    @functools.cached_property
    def log(self) -> pa.Table:
        """The behaviour log in time order."""
        columns = ["user", "time", "behavior", "category", "brand"]
        return self.dataset.behaviors.read(columns).sort_by("time")

    def fresh(self, state_of: Settings | None = None) -> Settings:
        """Settings with empty topics, and no state unless it is shared with `state_of`."""
        name = f"bench-{uuid.uuid4().hex[:8]}"
        settings = replace(
            self.settings,
            kafka=replace(self.settings.kafka, topic_prefix=name),
            redis=state_of.redis if state_of else replace(self.settings.redis, key_prefix=name),
        )
        kafka.ensure_topics(settings)
        return settings


@functools.cache
def rig() -> Rig:
    """Data and model are made anew, unless FRESHRANK_BENCH_DIR names a folder to keep them."""
    home = Path(tempfile.mkdtemp(prefix="freshrank-bench-"))
    lifetime.callback(shutil.rmtree, home, ignore_errors=True)
    kept = Path(os.environ.get("FRESHRANK_BENCH_DIR", home))
    settings = Settings(
        home=str(home),
        data=DataSettings(work_dir=str(kept / "work")),
        models=ModelSettings(dir=str(kept / "models")),
    )
    if not (kept / "data" / "simulation.json").exists():
        simulate(
            kept / "data", users=USERS, ads=ADS, events_per_user=EVENTS_PER_USER, format="parquet"
        )
    if not ModelStore(settings).live_version():
        subprocess.run(
            freshrank("train", kept / "data"),
            env=environment(settings),
            stdout=sys.stderr,
            check=True,
        )
    settings = with_spark(lifetime.enter_context(temporary_services(settings))(), kafka=True)
    return Rig(settings, ingest(str(kept / "data"), settings), LiveModel(settings).current())


def freshrank(*arguments: object) -> list[str]:
    return [sys.executable, "-P", "-m", "freshrank.cli", *map(str, arguments)]


def environment(settings: Settings) -> dict[str, str]:
    return os.environ | {
        "FRESHRANK_CONFIG": os.devnull,
        "FRESHRANK_HOME": settings.home,
        "FRESHRANK_DATA_WORK_DIR": settings.data.work_dir,
        "FRESHRANK_MODELS_DIR": settings.models.dir,
        "FRESHRANK_KAFKA_BOOTSTRAP": settings.kafka.bootstrap,
        "FRESHRANK_KAFKA_TOPIC_PREFIX": settings.kafka.topic_prefix,
        "FRESHRANK_REDIS_URL": settings.redis.url,
        "FRESHRANK_REDIS_KEY_PREFIX": settings.redis.key_prefix,
    }


@contextmanager
def running(command: list[str], settings: Settings) -> Iterator[subprocess.Popen]:
    child = subprocess.Popen(command, env=environment(settings), stdout=sys.stderr)
    try:
        yield child
    finally:
        child.send_signal(signal.SIGINT)
        try:
            child.wait(30)
        except subprocess.TimeoutExpired:
            child.kill()
