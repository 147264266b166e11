"""What a user with the whole 22 days of history costs in Redis."""

from collections.abc import Iterator

import numpy as np
from msgspec.structs import replace

from benchmarks import rig as shared
from benchmarks.result import Result
from benchmarks.rig import new_folder, own_redis, rig, with_string_model
from benchmarks.stream import counting, run_stream
from freshrank.cli.demo.counts import stored_headers
from freshrank.core.state import PLAN
from freshrank.producers.replay import replay
from freshrank.producers.simulator import simulate
from freshrank.schemas.settings.data import DataSettings
from freshrank.stores.redis_client import connect
from freshrank.stores.tables import ingest_file
from freshrank.stores.user_states import UserStates

_USERS = 10_000


def run() -> Iterator[Result]:
    yield from _measure("redis-memory", string_ids=False)
    yield from _measure("redis-memory-string-ids", string_ids=True)


def _measure(name: str, string_ids: bool) -> Iterator[Result]:
    """A Redis of its own makes these users pay for its table of keys too."""
    folder = new_folder()
    simulate(folder, users=_USERS, ads=shared.ADS, format="parquet", string_ids=string_ids)
    with own_redis() as empty:
        settings = rig().fresh(state_of=empty)
        if string_ids:
            settings, _ = with_string_model(settings)
        scratch = replace(settings, data=DataSettings(work_dir=str(folder / "work")))
        events, impressions = (
            ingest_file(str(folder / f"{table}.parquet"), scratch)
            for table in ("behavior_log", "raw_sample")
        )
        owners = events.read(["user"])["user"].to_numpy()
        users = np.unique(owners)

        def used() -> int:
            with connect(settings) as client:
                memory = client.info("memory")
            return memory["used_memory"] - memory["mem_clients_normal"]

        def headers() -> np.ndarray:
            with connect(settings) as client:
                return stored_headers(UserStates(client, settings), users)

        before = used()
        with counting(settings, owners):
            replay(events, scratch)
            run_stream(settings)
        assert headers()["sizes"][:, PLAN].all(), "a user has no recall set"
        note = f"{len(users):,} users, {events.rows / len(users):.0f} events each; simulated"
        yield Result(name, (used() - before) / len(users), "bytes/user", note=note)

        replay(impressions, scratch)
        run_stream(settings)
        shown = np.isin(impressions.read(["user"])["user"].to_numpy(), users).sum()
        assert headers()["shown"].sum() == shown
        note = f"and {shown / len(users):.0f} impressions each, kept for fatigue"
        size = (used() - before) / len(users)
        yield Result(f"{name}-with-impressions", size, "bytes/user", note=note)
