"""The metrics of a running stream, worker and replay, and what they keep in Redis."""

import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import numpy as np
import pytest
from prometheus_client import REGISTRY
from prometheus_client.parser import text_string_to_metric_families

from freshrank.cli.monitoring import exposing_metrics
from freshrank.cli.stack import local_stack
from freshrank.deploy.doctor import examine
from freshrank.schemas.messages import Response
from freshrank.serving.client import Client
from freshrank.serving.metrics import counted, totals
from freshrank.stores.health import HealthProbe
from freshrank.stores.redis_client import connect
from freshrank.stores.timings import STAGES, Freshness, Timings
from freshrank.stores.user_states import UserStates
from freshrank.streaming import job
from tests.api.workers import call, serving
from tests.core.shop import NOON, shop
from tests.ops.test_alerts import dashboard_queries, rules
from tests.streaming.pipeline import changed, eventually, publish, send
from tests.streaming.records import line


class Scrape:
    def __init__(self, url):
        self.families = list(text_string_to_metric_families(call(url, "/metrics").text))
        self.samples = [sample for family in self.families for sample in family.samples]

    def values(self, name, **labels):
        return [
            it.value
            for it in self.samples
            if it.name == name and labels.items() <= it.labels.items()
        ]

    def has(self, name):
        """A counter with labels has no samples until it first moves."""
        return self.values(name) or name in [f"{it.name}_total" for it in self.families]


@contextmanager
def streaming(settings):
    over = threading.Event()
    with exposing_metrics(settings, "stream") as url, ThreadPoolExecutor(1) as thread:
        running = thread.submit(job.stream, settings, lambda _: None, stopping=over.is_set)
        try:
            yield url
        finally:
            over.set()
            running.result()


def test_a_running_pipeline_exports_all_that_alerts_and_dashboard_name(settings, spark, cli):
    version, stack = publish(settings, shop()), local_stack(settings)
    two_minutes_ago = 1000 * (int(time.time()) - 120)
    send(settings, [b"\n".join([line()] * 3), b"{"], timestamp_ms=two_minutes_ago)
    rows = "".join(f"{n},{NOON + n},pv,1\n" for n in range(2000))
    (cli.cwd / "events.csv").write_text(f"user,time,behavior,category\n{rows}")
    with (
        streaming(settings) as stream_url,
        serving(cli) as worker_url,
        closing(HealthProbe(settings)) as probe,
    ):
        replay = cli.start("replay", "events.csv", "--speed", 2)
        with Client(settings.kafka, timeout=60) as client:
            client.recommend(1)
        assert call(worker_url, "/v1/recommend?user=1").status == 200
        eventually(lambda: "replay_metrics" in stack.addresses())
        replay_url = stack.addresses()["replay_metrics"]
        eventually(lambda: Scrape(replay_url).values("freshrank_replay_records_total") > [0])
        scrapes = {"replay": Scrape(replay_url), "serve": Scrape(worker_url)}
        replay.terminate()
        replay.wait()

        def settled():
            health, shown = probe.read(), Scrape(stream_url)
            timed = shown.values("freshrank_stream_freshness_seconds_count")
            return health.lag == 0 and timed == [health.counts["events"]]

        eventually(settled)
        stream, [status] = Scrape(stream_url), cli.json("status")
        findings = {it.check: it.status for it in examine(settings)}
        assert call(stream_url, "/metrics", {"Host": "rebound.example"}).status == 403

    expected = {"model": version, "lag": 0, "streaming": True, "workers": 1, "dead_letters": 1}
    assert status.items() >= (expected | {"stream_metrics": stream_url}).items()
    assert [findings[it] for it in ("stream", "workers", "retention", "model")] == ["ok"] * 4
    [by_60, by_300] = (
        stream.values("freshrank_stream_freshness_seconds_bucket", le=le)[0]
        for le in ("60.0", "300.0")
    )
    assert by_300 - by_60 >= 3  # the old record's events
    assert by_60 > 0
    for stage in STAGES:
        assert stream.values("freshrank_stream_stage_seconds_total", stage=stage) > [0]
    assert scrapes["serve"].values("freshrank_serve_stage_seconds_total", stage="rank") > [0]

    queries = " ".join([*(rule["expr"] for rule in rules()), *dashboard_queries()])
    named = re.findall(r"(freshrank_([a-z]+)_\w+)(?:\{([^}]*)\})?", queries)
    assert len(named) > 40
    for name, part, selectors in named:
        scrape = scrapes.get(part, stream)
        assert scrape.has(name), name
        for label, values in re.findall(r'(kind|reason)=~?"([^"]*)"', selectors):
            for value in values.split("|"):
                assert scrape.values(name, **{label: value}), (name, value)


def test_a_refusal_counts_as_an_error_and_not_as_an_answer():
    answers = [
        Response(v=1, id="a", user=1, items=[], error="no"),
        Response(v=1, id="b", user=1, items=[], fallback="unknown-user"),
    ]
    before = totals()
    counted(lambda _: answers, "topic")([])
    assert np.subtract(totals()[:3], before[:3]).tolist() == [1, 1, 1]


def test_every_failed_attempt_counts_as_a_restart(settings):
    failures = [job.BehindError("the same cause")] * 2

    def attempt(_):
        if failures:
            raise failures.pop()

    before = REGISTRY.get_sample_value("freshrank_stream_restarts_total")
    job._Job(settings, print, False, lambda: False).persist(attempt)
    assert REGISTRY.get_sample_value("freshrank_stream_restarts_total") == before + 2


def test_freshness_counts_events_and_gives_a_windows_quantiles(settings):
    with closing(connect(settings)) as client:
        timings = Timings(client, settings)
        timings.add({"fold": 0.25}, np.array([-5, 10**13]), np.array([1, 10**6]))
        _, before = timings.read()
        timings.add({"fold": 0.5}, np.array([100, 101, 4000]), np.array([50, 49, 1]))
        stages, after = timings.read()
    assert (stages["fold"], before.counts[0], before.quantile(0.5)) == (0.75, 1, 3600)
    window = after.since(before)
    assert [window.quantile(it) for it in (0.25, 0.5, 0.99, 1)] == pytest.approx(
        [0.0875, 0.1, 0.15, 5]
    )
    assert Freshness().since(after).quantile(0.5) is None  # Redis was emptied meanwhile


def test_each_name_expires_by_itself(settings):
    with closing(connect(settings)) as client:
        brief = UserStates(client, changed(settings, "stream", idle_days=1.0))
        lasting = UserStates(client, settings)
        many = {-n: f"brand {n}" for n in range(1, 6000)}
        brief.save_names(many)
        lasting.save_names({-2: "brand 2"})
        assert lasting.names([*many, -9999]) == many
        days = [round(client.ttl(key) / 86_400) for key in lasting.keys.names([-1, -2])]
    assert days == [1, 30]
