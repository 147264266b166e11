"""Kafka to Redis: how fast a backlog drains."""

import functools
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyspark import cloudpickle
from pyspark.sql import SparkSession

from benchmarks import load, plain_stream
from benchmarks import rig as shared
from benchmarks.result import Result
from benchmarks.rig import freshrank, rig, run, running
from freshrank.cli.demo.counts import stored_headers
from freshrank.schemas.settings import Settings
from freshrank.stores.ledger import Ledgers, totals
from freshrank.stores.progress import progress
from freshrank.stores.redis_client import connect
from freshrank.stores.spark import spark_session
from freshrank.stores.user_states import UserStates
from freshrank.streaming.job import stream

_WARM_UP_EVENTS, _BAD_EVERY, _EXTREME = 300_000, 1000, 1_000_000


def _backlog(log: pa.Table) -> Settings:
    settings = rig().fresh()
    load.fill(settings, "events", load.event_records(log, settings))
    return settings


def _timed(label: str, work: Callable[[], object]) -> float:
    with progress(label):
        started = time.perf_counter()
        work()
        return time.perf_counter() - started


def _drain(settings: Settings) -> None:
    stream(settings, lambda _: None, until_caught_up=True)


def stored_counts(settings: Settings, users: np.ndarray) -> np.ndarray:
    with connect(settings) as client:
        return stored_headers(UserStates(client, settings), users)["events"]


@contextmanager
def counting(settings: Settings, users: np.ndarray) -> Iterator[None]:
    """Checks that the block adds to Redis one event for each of these user keys."""
    users, counts = np.unique(users, return_counts=True)
    before = stored_counts(settings, users)
    yield
    added = stored_counts(settings, users) - before
    assert np.array_equal(added, counts), "the counts in Redis differ from the log"


@contextmanager
def warm_spark() -> Iterator[tuple[SparkSession, Settings]]:
    """A session that has streamed a first backlog, and that backlog's settings."""
    warm_up = _backlog(rig().log.slice(0, _WARM_UP_EVENTS))
    with spark_session(rig().settings, "bench") as spark:
        _drain(warm_up)
        yield spark, warm_up


def drain_rate(settings: Settings, users: np.ndarray) -> float:
    """Events a second, in the open Spark session, over a backlog with these events' user keys."""
    with counting(settings, users):
        return len(users) / _timed("freshrank", functools.partial(_drain, settings))


def first_of_each_user(log: pa.Table) -> pa.Table:
    return log.take(np.sort(np.unique(log["user"].to_numpy(), return_index=True)[1]))


@contextmanager
def streaming(settings: Settings) -> Iterator[Callable[[int], None]]:
    """Runs `stream` from its first event on. Yields a way to wait for so many further ones."""
    ledgers = Ledgers(connect(settings), settings)
    before = totals(ledgers.read())["events"]
    load.fill(settings, "events", [(b"first", b'{"user":"first","behavior":"pv","category":1}')])

    def wait_for(events: int) -> None:
        while totals(ledgers.read())["events"] <= before + events:
            assert job.poll() is None
            time.sleep(0.05)

    with running(freshrank("stream"), settings) as job:
        wait_for(0)
        yield wait_for


def throughput() -> list[Result]:
    """Both pipelines read the same topic, in one Spark session, each after a warm-up."""
    log = rig().log
    distinct = first_of_each_user(log)
    runs = {"stream-throughput": log, "stream-throughput-distinct-users": distinct}
    backlogs, results = {name: _backlog(events) for name, events in runs.items()}, []
    with warm_spark() as (spark, warm_up):
        for name, events in runs.items():
            rate = drain_rate(backlogs[name], events["user"].to_numpy())
            note = f"{len(events):,} events of {len(distinct):,} users, one a record; simulated"
            results.append(Result(name, rate, "events/s", note=note))
        _flush()
        if shared.with_baseline:
            cloudpickle.register_pickle_by_value(plain_stream)
            best = spark.sparkContext.broadcast(plain_stream.best_ads(rig().model))
            plain_stream.catch_up(spark, warm_up, best)
            for result in results:
                settings, size = backlogs[result.name], len(runs[result.name])
                work = functools.partial(plain_stream.catch_up, spark, settings, best)
                result.baseline = size / _timed("The plain pipeline", work)
                counted = connect(settings).hvals(f"{settings.redis.key_prefix}:events")
                assert sum(map(int, counted)) == size
    _flush()
    return results


def throughput_with_bad_records() -> list[Result]:
    """The whole command, its start included, with and without one cut-off record in a thousand."""
    log, rates = rig().log, []
    for every in (len(log) + 1, _BAD_EVERY):
        settings = rig().fresh()
        records = enumerate(load.event_records(log, settings), 1)
        load.fill(settings, "events", ((k, v if n % every else v[:-9]) for n, (k, v) in records))
        rates.append(len(log) / _timed("stream", functools.partial(run_stream, settings)))
        counts = totals(Ledgers(connect(settings), settings).read())
        bad = len(log) // every
        assert (counts["events"], counts["dead_letters"]) == (len(log) - bad, bad)
    note = "baseline: the same with no bad record; JVM start included"
    return [Result("stream-bad-records", rates[1], "events/s", rates[0], note)]


def extremes() -> list[Result]:
    """Every other event is one user's, and each of the rest is of a user never seen again."""
    log, users = rig().log.slice(0, 2 * _EXTREME), np.arange(2 * _EXTREME)
    log = log.set_column(0, "user", pa.array(np.where(users % 2, users, 0)))
    settings = _backlog(log)
    with counting(settings, log["user"].to_numpy()):
        seconds = _timed("stream", functools.partial(run_stream, settings))
    [largest] = UserStates(connect(settings), settings).fetch(np.zeros(1, np.int64))
    _flush()
    note = f"the busy user's state has {len(largest):,} bytes; JVM start included"
    return [Result("stream-extremes", len(log) / seconds, "events/s", note=note)]


def run_stream(settings: Settings) -> None:
    run(freshrank("stream", "--until-caught-up"), settings)


def _flush() -> None:
    connect(rig().settings).flushall()
    streamed.cache_clear()


def replay_speed() -> list[Result]:
    """The whole command, its start included, on a sorted Parquet log that it has not seen."""
    settings, log = rig().fresh(), rig().log
    file, names = Path(settings.home) / "behavior_log.parquet", list(settings.interest.weights)
    columns = {
        "user": log["user"],
        "time_stamp": log["time"],
        "btag": pa.array(names).take(log["behavior"]),
    }
    pq.write_table(pa.table(columns | {"cate": log["category"], "brand": log["brand"]}), file)
    seconds = _timed("replay", lambda: run(freshrank("replay", file), settings))
    with counting(settings, log["user"].to_numpy()):
        run_stream(settings)
    _flush()
    note = f"{len(log):,} events, packed"
    return [Result("replay-throughput", len(log) / seconds, "events/s", note=note)]


@functools.cache
def streamed() -> Settings:
    """Settings whose Redis state holds the whole log."""
    from freshrank.producers.replay import replay

    settings = rig().fresh()
    replay(rig().dataset.behaviors, settings)
    run_stream(settings)
    return settings
