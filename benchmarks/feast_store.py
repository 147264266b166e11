"""Feast's side of feast_peer.py, run in Feast's own environment: FOLDER HOST:PORT RATE.

It has the fast options of Feast's guides: one view an entity, a registry cached for ever, hiredis,
and writes that skip the timestamp check. Reads take the quickest of Feast's two Redis clients, with
and without precomputed vectors. Answers stay in Feast's own format while they are timed.
"""

import gc
import itertools
import json
import sys
import time
from pathlib import Path

import pandas as pd
from feast import (
    Entity,
    FeatureService,
    FeatureStore,
    FeatureView,
    Field,
    FileSource,
    PushSource,
    RepoConfig,
    ValueType,
)
from feast.types import Array, Float32, Int64

from benchmarks import calls

_PUSH_ROWS, _TRIAL_REQUESTS = 5000, 40
_FEATURES = {
    "user": {
        "categories": Array(Int64),
        "category_scores": Array(Float32),
        "brands": Array(Int64),
        "brand_scores": Array(Float32),
    },
    "ad": {"category": Int64, "brand": Int64, "logit": Float32, "price_level": Int64},
}


def _store(folder: Path, address: str, client: str) -> FeatureStore:
    redis = {"type": "redis", "connection_string": address, "client": client, "skip_dedup": True}
    config = RepoConfig(
        project="bench",
        provider="local",
        repo_path=folder,
        registry={"path": str(folder / "registry.db"), "cache_ttl_seconds": 0},
        online_store=redis,
        entity_key_serialization_version=3,
    )
    return FeatureStore(config=config)


def _define(store: FeatureStore, folder: Path) -> None:
    objects = []
    for name, features in _FEATURES.items():
        entity = Entity(name=name, join_keys=[name], value_type=ValueType.INT64)
        file = FileSource(path=str(folder / f"{name}.parquet"), timestamp_field="time")
        view = FeatureView(
            name=name,
            entities=[entity],
            schema=[Field(name=n, dtype=type_) for n, type_ in {name: Int64, **features}.items()],
            source=PushSource(name=name, batch_source=file),
        )
        objects += [entity, view, FeatureService(name=name, features=[view])]
    fast = {"precompute_online": True, "precompute_omit_names": True}
    store.apply([*objects, FeatureService(name="precomputed", features=[view], **fast)])


def _fetcher(store: FeatureStore, service: str, requests: list[dict]) -> calls.Call:
    """Two calls, as one would copy the user's features for each ad."""
    users, ads = map(store.get_feature_service, ("user", service))
    return lambda number: (
        store.get_online_features(users, {"user": [requests[number]["user"]]}),
        store.get_online_features(ads, {"ad": requests[number]["ads"]}),
    )


def _check(answers: list, requests: list[dict], users: pd.DataFrame, ads: pd.DataFrame) -> None:
    for (user, candidates), request in zip(answers, requests, strict=True):
        found, pushed = user.to_dict(), users.loc[request["user"]]
        assert all(list(found[name][0] or ()) == list(pushed[name]) for name in _FEATURES["user"])
        found, pushed = candidates.to_dict(), ads.loc[request["ads"]]
        assert all(found[name] == pushed[name].tolist() for name in _FEATURES["ad"])


def main(folder: Path, address: str, rate: float) -> None:
    users, ads = (pd.read_parquet(folder / f"{name}.parquet") for name in _FEATURES)
    requests = json.loads((folder / "requests.json").read_text())
    store = _store(folder, address, "redis")
    _define(store, folder)
    gc.freeze()
    store.push("ad", ads)
    store.write_to_online_store("user", users[:100])
    start = time.perf_counter()
    for at in range(0, len(users), _PUSH_ROWS):
        store.write_to_online_store("user", users[at : at + _PUSH_ROWS])
    pushes = len(users) / (time.perf_counter() - start)

    fetchers, trials = {}, {}
    for way in itertools.product(("redis", "glide"), ("ad", "precomputed")):
        fetchers[way] = _fetcher(_store(folder, address, way[0]), way[1], requests)
        fetchers[way](0)
        trials[way] = calls.back_to_back(fetchers[way], min(_TRIAL_REQUESTS, len(requests)))
    best = max(trials, key=trials.get)
    gc.freeze()
    fetches = calls.back_to_back(fetchers[best], len(requests))
    seconds, answers = calls.on_schedule(fetchers[best], len(requests), rate)
    _check(answers, requests, users.set_index("user"), ads.set_index("ad"))
    way = f"{best[0]} client" + ", precomputed vectors" * (best[1] == "precomputed")
    found = {"pushes": pushes, "fetches": fetches, "seconds": seconds, "way": way}
    (folder / "found.json").write_text(json.dumps(found))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], float(sys.argv[3]))
