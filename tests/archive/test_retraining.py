"""Both logs through Kafka, the stream and the archive, and back into training."""

from collections import Counter

from freshrank.cli.archive import erase_from_archive
from freshrank.offline.train import train
from freshrank.producers.replay import replay
from freshrank.producers.simulator import simulate
from freshrank.schemas.changes import AdChange
from freshrank.stores.changes import publish_changes
from freshrank.stores.models import ModelStore
from freshrank.stores.tables import ingest
from freshrank.streaming.archive import Archiver
from tests.streaming.pipeline import catch_up, views
from tests.streaming.test_dead_letters import forget

COLUMNS = {
    "behaviors": ["user", "user_text", "time", "behavior", "category", "brand", "brand_text"],
    "impressions": ["user", "time", "ad", "ad_text", "slot", "slot_text", "clicked"],
    "profiles": ["user", "age_level", "pvalue_level"],
    "ads": ["ad", "category", "brand", "campaign", "price"],
}


def rows(dataset, kind):
    return Counter(
        zip(*getattr(dataset, kind).read(COLUMNS[kind]).to_pydict().values(), strict=True)
    )


def test_the_archive_gives_training_the_rows_that_were_replayed(settings, spark, tmp_path):
    simulate(tmp_path, users=100, seed=1, ads=500, events_per_user=30)
    given = ingest(str(tmp_path), settings)
    train(str(tmp_path), settings)
    replay(given.behaviors, settings)
    replay(given.impressions, settings)
    catch_up(settings)
    shown = (
        given.impressions.read().group_by("user").aggregate([([], "count_all"), ("clicked", "sum")])
    )
    users, *counts = (shown[name].to_pylist() for name in ("user", "count_all", "clicked_sum"))
    found = [(view.impressions, view.clicks) for view in views(settings, *users)]
    assert found == list(zip(*counts, strict=True))

    publish_changes(settings, [AdChange(ad=10**9, category=1, price=2.0)])
    Archiver(settings).catch_up(spark, 2)
    archived = ingest(settings.archive_uri, settings)
    for kind in ("behaviors", "impressions", "profiles"):
        assert rows(archived, kind) == rows(given, kind), kind
    assert not rows(given, "ads") - rows(archived, "ads")
    assert (given.typed_ids, archived.typed_ids) == (False, True)

    # The live version, from which the archive takes its profiles, still has this user's.
    gone = min(set(users) & set(given.profiles.read()["user"].to_pylist()))
    forget(settings, gone)
    erase_from_archive(settings)
    Archiver(settings).catch_up(spark, 2)
    archived = ingest(settings.archive_uri, settings)
    for kind in ("behaviors", "impressions", "profiles"):
        others = {row: count for row, count in rows(given, kind).items() if row[0] != gone}
        assert rows(archived, kind) == others != rows(given, kind), kind
    published, report = train(settings.archive_uri, settings)
    assert report["ads"] == given.ads.rows + 1
    model = ModelStore(settings).load(published.version)
    assert model.predicts_clicks
    assert gone not in model.profiles.lookup.keys
