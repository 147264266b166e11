"""`demo DIR --check`, from the tables to a changed answer."""

from contextlib import closing

from freshrank.cli.sandbox import sandboxed
from freshrank.cli.stack import local_stack
from freshrank.producers.simulator import simulate
from freshrank.stores import kafka
from freshrank.stores.redis_client import connect
from freshrank.stores.tables import ingest


def test_the_demo_passes_its_check_and_leaves_nothing_behind(cli, tmp_path):
    settings, folder = cli.settings, tmp_path / "data"
    simulate(folder, users=100, seed=1, ads=2000, events_per_user=40)
    steps = {it["step"]: it for it in cli.json("demo", folder, "--check", timeout=600)}

    assert list(steps) == ["counts", "before", "events", "after", "check"]
    assert steps["counts"]["events"] == ingest(str(folder), settings).behaviors.rows
    before, after = ([it["ad"] for it in steps[name]["items"]] for name in ("before", "after"))
    assert before != after
    assert steps["before"]["user"] == steps["events"]["user"] == steps["after"]["user"]

    assert not local_stack(settings).pids()
    assert not (settings.home_path / "demo").exists()
    assert sandboxed(settings, "x").archive_uri.startswith(str(settings.home_path / "demo"))
    with kafka.admin(settings) as admin:
        assert not [it for it in admin.list_topics() if it.startswith(settings.kafka.topic_prefix)]
    with closing(connect(settings)) as client:
        assert not list(client.scan_iter(f"{settings.redis.key_prefix}*", count=10_000))
