"""The stream and the worker with other users, other ids and another Redis than the usual ones."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from benchmarks import load
from benchmarks.answers import check_form
from benchmarks.result import Result
from benchmarks.rig import FEWER_USERS, own_redis, rig, with_string_model
from benchmarks.serve import answer_backlog, usual_requests
from benchmarks.stream import drain_rate, warm_spark
from freshrank.core.ids import id_keys
from freshrank.schemas.settings import Settings
from freshrank.stores.tables import ingest_file

_REQUESTS = 40_000


def _rates(settings: Settings, log: pa.Table) -> tuple[float, float]:
    """Events a second into empty state, and then requests a second of users as active as that."""
    load.fill(settings, "events", load.event_records(log, settings))
    users = log["user"].to_numpy()
    events = drain_rate(settings, id_keys(users.tolist())[0])
    askers = np.random.default_rng(0).choice(users, _REQUESTS).tolist()
    requests, responses = answer_backlog(settings, usual_requests(_REQUESTS, askers))
    check_form(responses)
    return events, requests


def _dealt(log: pa.Table, exponent: float) -> pa.Table:
    """The same events, each given to the user of rank r with a chance of 1 / r**exponent."""
    chances = np.arange(1.0, FEWER_USERS + 1) ** -exponent
    users = 1 + np.random.default_rng(0).choice(FEWER_USERS, len(log), p=chances / chances.sum())
    return log.set_column(0, "user", pa.array(users))


def _with_string_ids() -> tuple[Settings, pa.Table]:
    settings, data = with_string_model(rig().fresh())
    table = ingest_file(str(data / "behavior_log.parquet"), settings)
    columns = ["user_text", "time", "behavior", "category_text", "brand_text"]
    return settings, table.read(columns).rename_columns(rig().log.column_names).sort_by("time")


def run() -> Iterator[Result]:
    log, strings = rig().log.filter(pc.field("user") <= FEWER_USERS), _with_string_ids()
    with warm_spark():
        usual = _rates(rig().fresh(), log)

        def measure(name: str, what: str, settings: Settings, log: pa.Table) -> list[Result]:
            events, requests = _rates(settings, log)
            note = f"{what}; {len(log):,} events; baseline: usual users and ids, one Redis"
            return [
                Result(f"stream-{name}", events, "events/s", usual[0], note),
                Result(f"serve-{name}", requests, "requests/s", usual[1], note),
            ]

        yield from measure("uniform", "all equally active", rig().fresh(), _dealt(log, 0))
        yield from measure("skewed", "activity by Zipf's law", rig().fresh(), _dealt(log, 1))
        yield from measure("string-ids", "every id is text", *strings)
        with own_redis(cluster=True) as cluster:
            what = "three primaries and three replicas on this machine"
            yield from measure("redis-cluster", what, rig().fresh(state_of=cluster), log)
