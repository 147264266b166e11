"""`export`, against the same users folded and ranked one by one."""

import json

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from msgspec.structs import replace

from freshrank.core.exposure import CLICKED, SHOWN
from freshrank.core.ids import NO_ID, id_key
from freshrank.core.ranking import QUERY, Ranker
from freshrank.core.rules import rules_from
from freshrank.core.state import join_states, split_states
from freshrank.core.update import ACTION, FEEDBACK, Updater
from freshrank.offline.export import export
from freshrank.offline.train import train
from freshrank.producers.simulator import simulate
from freshrank.schemas.changes import AdChange
from freshrank.schemas.errors import UserError
from freshrank.stores.changes import publish_changes
from freshrank.stores.models import ModelStore
from freshrank.stores.redis_client import connect
from freshrank.stores.redis_keys import Keys
from freshrank.stores.tables import ingest, labels
from tests.core.shop import NOON, Folder, event, shop

N = 7


@pytest.fixture(scope="module")
def trained(spark, new_settings, tmp_path_factory):
    folder, settings = str(tmp_path_factory.mktemp("data")), new_settings()
    simulate(folder, users=60, seed=4, events_per_user=40, string_ids=True)
    return folder, settings, ModelStore(settings).load(train(folder, settings)[0].version)


@pytest.fixture
def settings(trained, new_settings):
    return replace(trained[1], redis=new_settings().redis)


@pytest.fixture(scope="module")
def expected(trained):
    """By user id: their state, and their ads with click rates."""
    folder, settings, model = trained
    data, rules = ingest(folder, settings), rules_from(settings)
    tables = (data.behaviors, data.impressions, data.profiles)
    actions = {user: [] for table in tables for user in labels(table, "user").to_pylist()}
    for row in data.behaviors.read().to_pylist():
        action = (row["category"], row["brand"], NO_ID, row["time"], row["behavior"])
        actions[row["user_text"]].append(action)
    for number, row in enumerate(data.impressions.read().to_pylist()):
        for kind in (SHOWN, CLICKED)[: 1 + row["clicked"]]:
            actions[row["user_text"]].append((row["ad"], 0, number, row["time"], FEEDBACK + kind))
    found, updater, ranker = {}, Updater(model, rules), Ranker(model, rules)
    for user, own in actions.items():
        own = np.array(sorted(own, key=lambda action: action[3]), ACTION)
        order, starts = np.arange(len(own), dtype=np.int32), np.array([0, len(own)])
        state, _ = updater.update(join_states([None]), own, order, starts, 1)
        ranked = ranker.rank(np.array([(id_key(user), NO_ID, 0, N)], QUERY), state, 2**31)
        ads = model.ad_labels["id"].take(ranked.ads).to_pylist()
        if len(own):  # with no past, the list depends on the hour of the export
            found[user] = split_states(state)[0], list(zip(ads, ranked.scores, strict=True))
    return found, set(actions)


def stored_list(settings, user):
    value = connect(settings).get(Keys(settings).top(id_key(user)))
    return value and json.loads(value)


def pairs(value):
    return [(item["ad"], item["ctr"]) for item in value["items"]]


def forget(settings, user):
    keys = Keys(settings)
    connect(settings).hset(keys.erased(keys.shard_of(id_key(user))), id_key(user), "{}")


def test_a_file_has_every_users_list(trained, settings, expected, tmp_path):
    (lists, everyone), file = expected, str(tmp_path / "top.parquet")
    forget(settings, gone := min(lists))
    done = export(trained[0], file, N, settings)
    rows = dict(iter(pd.read_parquet(file).groupby("user")))
    assert rows.keys() == everyone - {gone}
    assert (done.users, done.model) == (len(rows), trained[2].version)
    for user in lists.keys() - {gone}:
        assert list(zip(rows[user].ad, rows[user].ctr, strict=True)) == lists[user][1]
        assert list(rows[user]["rank"]) == list(range(1, N + 1))


def test_redis_has_every_users_list_with_an_expiry(trained, settings, expected):
    lists, _ = expected
    forget(settings, gone := min(lists))
    export(trained[0], "redis", N, settings)
    assert stored_list(settings, gone) is None
    for user in lists.keys() - {gone}:
        value = stored_list(settings, user)
        assert (value["v"], value["model"], pairs(value)) == (1, trained[2].version, lists[user][1])
        assert connect(settings).ttl(Keys(settings).top(id_key(user))) > 0


def test_without_a_folder_it_ranks_the_states_in_redis(settings, expected, tmp_path):
    lists, _ = expected
    names = Keys(settings).states(np.array([id_key(user) for user in lists]))
    for name, (state, _) in zip(names, lists.values(), strict=True):
        connect(settings).set(name, state, ex=600)
    assert export(None, "redis", N, settings).users == len(lists)
    assert all(pairs(stored_list(settings, user)) == lists[user][1] for user in lists)
    with pytest.raises(UserError, match="only hashes"):
        export(None, str(tmp_path / "top.parquet"), N, settings)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("to", "message"),
    [("top.csv", "ends in .parquet"), ("no/top.parquet", "folder exists"), ("a.parquet", "train")],
)
def test_mistakes_are_named_before_any_work(bare_cli, to, message):
    failed = bare_cli("export", ".", "--to", to, check=False)
    assert (failed.returncode, message in failed.stderr) == (1, True)


def test_lists_heed_the_live_catalog(spark, new_settings, tmp_path):
    settings, file = new_settings(), str(tmp_path / "top.parquet")
    ModelStore(settings).publish(shop(), settings, "", {})
    state = Folder(shop())([event(NOON, category=0)])
    connect(settings).set(Keys(settings).states(np.array([7]))[0], state, ex=600)
    publish_changes(settings, [AdChange(0, "paused"), AdChange("bear", category=0)])
    export(None, file, 3, settings)
    assert pq.read_table(file)["ad"].to_pylist() == ["bear", "1", "2"]
