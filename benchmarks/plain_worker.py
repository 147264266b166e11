"""The baseline worker: it reads the plain pipeline's hashes and sets, and scores with NumPy.

It has our Kafka options and batches, keeps ad features in process, and scores the same number of
candidates with fewer terms than ours. Its weights are arbitrary: only its speed is compared.
"""

import gc
import json
from contextlib import suppress

import numpy as np
import redis

from benchmarks.plain_stream import AXES
from freshrank.core.profiles import profile_codes
from freshrank.core.recall import CANDIDATES
from freshrank.stores import kafka
from freshrank.stores.models import LiveModel
from freshrank.stores.settings_file import load_settings


def main() -> None:
    settings, random = load_settings(), np.random.default_rng(0)
    model, prefix = LiveModel(settings).current(), settings.redis.key_prefix
    cards, ids = model.catalog.cards, model.ad_labels["id"].to_numpy()
    keys = [axis.lookup.keys for axis in model.catalog.axes]
    row_of = [{b"%d" % key: row for row, key in enumerate(own.tolist())} for own in keys]
    rows = [np.ascontiguousarray(cards[name]) for name in AXES]
    base, price = np.ascontiguousarray(cards["logit"]), np.ascontiguousarray(cards["price_level"])
    by_category = random.normal(0, 0.1, (16, len(keys[0]))).astype(np.float32)
    by_price = random.normal(0, 0.1, (16, 32)).astype(np.float32)
    interest = [np.zeros(len(own), np.float32) for own in keys]
    popular = model.catalog.popular[:CANDIDATES]

    def rank(request: dict, profile: np.ndarray, recall: set, *scores: dict) -> dict:
        ads = np.fromstring(b" ".join(recall), np.int32, sep=" ")
        ads = np.concatenate([ads, popular[: CANDIDATES - len(ads)]])
        logits = (
            base[ads] + by_category[profile[3], rows[0][ads]] + by_price[profile[4], price[ads]]
        )
        for axis, own in enumerate(scores):
            held = [row_of[axis].get(key, 0) for key in own]
            interest[axis][held] = [float(score) for score in own.values()]
            logits += 0.2 * np.log1p(interest[axis][rows[axis][ads]])
            interest[axis][held] = 0
        best = np.argpartition(-logits, request["n"])[: request["n"]]
        best = best[np.argsort(-logits[best])]
        rates = (1 / (1 + np.exp(-logits[best]))).tolist()
        items = [
            {"ad": ad, "ctr": ctr} for ad, ctr in zip(ids[ads[best]].tolist(), rates, strict=True)
        ]
        return {
            "v": 1,
            "id": request["id"],
            "user": request["user"],
            "items": items,
            "model": model.version,
        }

    pipeline = redis.Redis.from_url(settings.redis.url).pipeline(transaction=False)
    producer = kafka.producer(settings, enable_idempotence=False, acks="all", linger_ms=20)
    topic, options = settings.kafka.topic("responses"), {"auto_offset_reset": "earliest"}
    options |= {"max_poll_records": settings.serve.max_batch, **kafka.PROMPT}
    consumer = kafka.consumer(settings, group_id=f"{topic}.plain", **options)
    consumer.subscribe([settings.kafka.topic("requests")])
    gc.freeze()
    gc.set_threshold(20_000)
    while True:
        records = [record for own in consumer.poll(timeout_ms=200).values() for record in own]
        if not records:
            continue
        requests = [json.loads(record.value) for record in records]
        for request in requests:
            pipeline.smembers(f"{prefix}:recall:{request['user']}")
            for axis in AXES:
                pipeline.hgetall(f"{prefix}:{axis}:{request['user']}")
        replies = pipeline.execute()
        profiles = profile_codes(model.profiles, np.array([it["user"] for it in requests]))
        responses = [
            rank(request, profiles[i], *replies[3 * i : 3 * i + 3])
            for i, request in enumerate(requests)
        ]
        for record, response in zip(records, responses, strict=True):
            producer.send(topic, json.dumps(response).encode(), partition=record.partition)
        consumer.commit_async()


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        main()
