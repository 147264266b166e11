"""Feast's Redis online store beside ours: writing users, and reading a user and 500 ads."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks import calls, load
from benchmarks.answers import check_answers, check_form, trained_model
from benchmarks.result import Result
from benchmarks.rig import new_folder, own_redis, rig
from benchmarks.serve import askers, usual_requests
from benchmarks.stream import drain_rate, first_of_each_user, streamed, warm_spark
from freshrank.core.lookup import find_all
from freshrank.deploy.bootstrap import install_uv
from freshrank.deploy.cache import cached
from freshrank.serving.recommender import Recommender
from freshrank.serving.users import view_users
from freshrank.stores.progress import progress
from freshrank.stores.redis_client import connect
from freshrank.stores.user_states import UserStates
from tests.core.shop import State

_VERSION = "0.69.0"
_USERS, _REQUESTS, _OUR_REQUESTS, _RATE = 100_000, 300, 20_000, 30


def _feast_python() -> Path:
    """Feast needs older libraries than ours, so it has an environment in the download cache."""

    def install(folder: Path) -> None:
        uv, index = install_uv()
        env, wanted = {"UV_SYSTEM_CERTS": "1", **index, **os.environ}, "feast[redis,glide]"
        for step in (
            ["venv", "--clear", "--python", sys.executable, folder],
            ["pip", "install", "--quiet", "--python", folder, f"{wanted}=={_VERSION}"],
        ):
            subprocess.run([uv, *step], env=env, stdout=sys.stderr, check=True)
        (folder / "installed").touch()

    pins = (_VERSION, sys.version)
    return cached("feast", pins, lambda it: (it / "installed").exists(), install) / "bin" / "python"


def _user_features(states: UserStates, users: np.ndarray) -> dict[str, list]:
    """Of each state, only the interests and one score for each."""
    columns: dict[str, list] = {"user": users.tolist()}
    for state in (State(it) for part in np.array_split(users, 50) for it in states.fetch(part)):
        for names, own in (
            (("categories", "category_scores"), state.categories),
            (("brands", "brand_scores"), state.brands),
        ):
            for name, field in zip(names, ("key", "slow"), strict=True):
                columns.setdefault(name, []).append(own[field].tolist())
    return columns


def _write_inputs(folder: Path, users: np.ndarray, asking: list[int]) -> None:
    """Feast is told each request's ads, and holds no others."""
    settings, model = streamed(), rig().model
    states = UserStates(connect(settings), settings)
    views = view_users(asking, states, model, settings)
    requests = [{"user": it.user, "ads": it.recall} for it in views]
    (folder / "requests.json").write_text(json.dumps(requests))
    ads = np.unique(np.concatenate([it["ads"] for it in requests]))
    cards = model.catalog.cards[find_all(model.catalog.lookup, ads)]
    tables = {
        "user": pa.table(_user_features(states, users)),
        "ad": pa.table({"ad": ads} | {name: cards[name] for name in cards.dtype.names}),
    }
    now = pa.scalar(int(time.time()), pa.timestamp("s", "UTC"))
    for name, rows in tables.items():
        timed = rows.append_column("time", pa.repeat(now, len(rows)))
        pq.write_table(timed, folder / f"{name}.parquet")


def _run_feast(python: Path, folder: Path) -> dict:
    with own_redis() as empty, progress("Measuring Feast"):
        given = [folder, urlsplit(empty.redis.url).netloc, str(_RATE)]
        env = os.environ | {"PYTHONPATH": str(Path(__file__).parent.parent)}
        command = [python, "-P", "-m", "benchmarks.feast_store", *given]
        subprocess.run(command, env=env, stdout=sys.stderr, check=True)
    return json.loads((folder / "found.json").read_text())


def run() -> list[Result]:
    """Both are called in process, on one thread, a request at a time."""
    python, settings, folder = _feast_python(), streamed(), new_folder()
    events = first_of_each_user(rig().log).slice(0, _USERS)
    users = events["user"].to_numpy()
    load.fill(settings, "events", load.event_records(events, settings))
    with warm_spark():
        writes = drain_rate(settings, users)

    asking = askers()[np.isin(askers(), users)][:_REQUESTS].tolist()
    requests, since = usual_requests(len(asking), asking), time.time()
    recommender = Recommender(settings, trained_model(settings))

    def answer(number: int) -> object:
        return recommender.answer([requests[number % len(requests)]])[0]

    answer(0)
    reads = calls.back_to_back(answer, _OUR_REQUESTS)
    seconds, responses = calls.on_schedule(answer, len(requests), _RATE)
    check_form(responses)
    check_answers(settings, requests, responses, since)

    _write_inputs(folder, users, asking)
    feast = _run_feast(python, folder)
    peer = f"baseline: Feast {_VERSION}"
    wrote = f"{len(users):,} users, ours from Kafka with fold and recall; {peer}"
    read = f"ours also recalls and ranks; {peer}, {feast['way']}"
    delays = load.percentiles("feast-read", seconds, f"at {_RATE} requests/s; {read}")
    for ours, theirs in zip(delays, load.percentiles("", feast["seconds"], ""), strict=True):
        ours.baseline = theirs.value
    return [
        Result("feast-write", writes, "users/s", feast["pushes"], wrote),
        Result("feast-read", reads, "requests/s", feast["fetches"], read),
        *delays,
    ]
