"""The baseline stream: `from_json`, `foreachPartition`, and pipelined hash and set commands."""

import heapq
import tempfile
from collections import Counter
from collections.abc import Iterable

import redis
from pyspark.sql import SparkSession
from pyspark.sql import functions as sql

from freshrank.core.model import Model
from freshrank.schemas.settings import Settings
from freshrank.stores.spark_kafka import source_options

AXES = ("category", "brand")
_SCHEMA = "user long, time long, behavior string, category long, brand long"
_LANDMARK, _HALF_LIFE, _EXPIRY = 1_494_000_000, 7 * 86_400, 30 * 86_400
_LISTS, _FROM_EACH_AXIS, _PIPELINE = 10, 250, 2000

BestAds = dict[str, dict[bytes, list[bytes]]]


def best_ads(model: Model) -> BestAds:
    """For each category and brand, the rows of its best ads, ready to send."""
    return {
        name: {
            b"%d" % key: [b"%d" % ad for ad in axis.ads[start:end][:_FROM_EACH_AXIS].tolist()]
            for key, start, end in zip(
                axis.lookup.keys.tolist(),
                axis.starts[:-1].tolist(),
                axis.starts[1:].tolist(),
                strict=True,
            )
            if end > start
        }
        for name, axis in zip(AXES, model.catalog.axes, strict=True)
    }


def apply_events(events: Iterable, settings: Settings, best: BestAds) -> None:
    prefix, weights = settings.redis.key_prefix, settings.interest.weights
    pipeline = redis.Redis.from_url(settings.redis.url).pipeline(transaction=False)
    counts: Counter[int] = Counter()
    for user, time, behavior, category, brand in events:
        # Forward decay: later events weigh more, so that stored scores never need rewriting.
        weight = weights[behavior] * 2 ** min((time - _LANDMARK) / _HALF_LIFE, 10)
        if category is not None:
            pipeline.hincrbyfloat(f"{prefix}:category:{user}", category, weight)
        if brand is not None:
            pipeline.hincrbyfloat(f"{prefix}:brand:{user}", brand, weight)
        counts[user] += 1
        if len(pipeline) >= _PIPELINE:
            pipeline.execute()
    pipeline.execute()
    users = list(counts)
    for start in range(0, len(users), 500):
        some = users[start : start + 500]
        for user in some:
            for axis in AXES:
                pipeline.hgetall(f"{prefix}:{axis}:{user}")
        interests = iter(pipeline.execute())
        for user in some:
            recall = []
            for axis in AXES:
                scores = {
                    key: float(it) for key, it in next(interests).items() if key in best[axis]
                }
                top = heapq.nlargest(_LISTS, scores, key=scores.__getitem__)
                for key in top:
                    recall += best[axis][key][: _FROM_EACH_AXIS // len(top)]
                pipeline.expire(f"{prefix}:{axis}:{user}", _EXPIRY)
            pipeline.hincrby(f"{prefix}:events", user, counts[user])
            if recall:
                key = f"{prefix}:recall:{user}"
                pipeline.delete(key).sadd(key, *recall).expire(key, _EXPIRY)
        pipeline.execute()


def catch_up(spark: SparkSession, settings: Settings, best: object) -> None:
    """`best` is a broadcast of `best_ads`."""
    events = (
        spark.readStream.format("kafka")
        .options(**source_options(settings))
        .options(subscribe=settings.kafka.topic("events"), startingOffsets="earliest")
        .load()
        .select(sql.from_json(sql.col("value").cast("string"), _SCHEMA).alias("event"))
        .select("event.*")
    )

    def write(batch, _) -> None:
        batch.foreachPartition(lambda rows: apply_events(rows, settings, best.value))

    with tempfile.TemporaryDirectory() as checkpoint:
        writer = events.writeStream.foreachBatch(write).option("checkpointLocation", checkpoint)
        writer.trigger(availableNow=True).start().awaitTermination()
