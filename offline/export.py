"""Every user's top N, ranked on Spark by the code that serves."""

import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from freshrank.core.arrays import DAY, Floats, Ints, Longs
from freshrank.core.ids import NO_ID
from freshrank.core.model import given_ids
from freshrank.core.ranking import QUERY, UNREADABLE, Ranker
from freshrank.core.rules import rules_from
from freshrank.core.update import UnreadableStateError
from freshrank.offline.audience import from_logs, from_redis, users_of
from freshrank.offline.blocks import Batches, gather
from freshrank.offline.outputs import check_writable, replacing
from freshrank.offline.partitions import read_parquet
from freshrank.offline.scratch import scratch_folder, write_parquet
from freshrank.schemas.errors import UserError
from freshrank.schemas.messages import Item
from freshrank.schemas.settings import Settings
from freshrank.stores.changes.summary import summary_file
from freshrank.stores.models import LiveModel
from freshrank.stores.progress import progress
from freshrank.stores.redis_client import REDIS_ERRORS, Client, connect
from freshrank.stores.redis_keys import Keys
from freshrank.stores.spark import spark_session
from freshrank.stores.tables import ingest, labels

FORMAT = 1
REDIS = "redis"
# One script, so that a user who is forgotten meanwhile gets no list.
# KEYS: a shard's forgotten users, then its lists. ARGV: the expiry, then each user and their list.
_STORE = """#!lua
for i = 2, #KEYS do
  if redis.call('HEXISTS', KEYS[1], ARGV[2 * i - 2]) == 0 then
    redis.call('SET', KEYS[i], ARGV[2 * i - 1], 'EX', ARGV[1])
  end
end
"""


class Exported(msgspec.Struct):
    to: str
    users: int
    model: str
    score: str  # click-rate, or interest if the model has learnt no clicks


class _Lists(NamedTuple):
    """User i's items are at `[starts[i]:starts[i + 1]]`."""

    users: pa.Table  # user, user_text
    starts: Longs
    ads: Ints  # rows of `labels`
    scores: Floats
    labels: pa.Table


# Stores some lists, and gives the name of the file that it made, if any.
_Sink = Callable[[_Lists, Client], str | None]


def export(directory: str | None, to: str, count: int, settings: Settings) -> Exported:
    """Ranks the users of a data folder or, without one, those who have a state in Redis."""
    if to != REDIS:
        if not to.lower().endswith(".parquet"):
            raise UserError(f"--to is {to!r}. Give `redis`, or a file name that ends in .parquet.")
        check_writable(to)
    was_changed = summary_file(settings, settings.kafka.topic("catalog")).exists()
    if was_changed and not settings.kafka.bootstrap:
        raise UserError(
            "The catalog has live changes, and Kafka is not running, so the lists could hold "
            "paused ads. Start it with `freshrank up`, or set `kafka.bootstrap`."
        )
    model = LiveModel(settings).current()
    version, score = model.version, "click-rate" if model.predicts_clicks else "interest"
    if settings.redis.url:
        connect(settings).close()
    dataset = ingest(directory, settings) if directory else None
    with (
        spark_session(settings, "export") as spark,
        scratch_folder(settings) as folder,
        progress("Ranking every user"),
    ):
        if dataset:
            blocks, buckets = from_logs(spark, dataset)
        else:
            blocks, buckets = from_redis(spark, settings)
        sink = partial(_to_redis, settings, version) if to == REDIS else partial(_to_part, folder)
        work = partial(_rank_bucket, settings, version, count, int(time.time()), sink)
        schema = "users long, file string, text boolean, ad_text boolean, trouble string"
        done = gather(blocks, buckets, work, schema).collect()
        if trouble := next((row.trouble for row in done if row.trouble), None):
            raise UserError(trouble)
        if to != REDIS:
            user_type = pa.string() if any(row.text for row in done) else pa.int64()
            about = {"format": str(FORMAT), "model": version, "score": score}
            # A task may have seen a text id join the catalog since this model was read.
            ad_type = (
                pa.string() if any(row.ad_text for row in done) else model.ad_labels["id"].type
            )
            fields = {"user": user_type, "rank": pa.int32(), "ad": ad_type}
            _join([row.file for row in done], pa.schema(fields | {"ctr": pa.float32()}, about), to)
    return Exported(to, sum(row.users for row in done), version, score)


def _rank_bucket(
    settings: Settings,
    version: str,
    count: int,
    now: int,
    sink: _Sink,
    _: int,
    kinds: dict[str, pa.Table],
) -> Batches:
    def record(
        users: int, file: str | None, texts: list[bool], trouble: str | None
    ) -> pa.RecordBatch:
        file_, trouble_ = (pa.array([each], pa.string()) for each in (file, trouble))
        columns = {"users": [users], "file": file_, "text": texts[:1], "ad_text": texts[1:]}
        return pa.record_batch(columns | {"trouble": trouble_})

    try:
        ranker = Ranker(LiveModel(settings, version).current(), rules_from(settings))
        client = connect(settings) if settings.redis.url else None
        for users, states in users_of(kinds, ranker, client, settings):
            queries = np.zeros(len(users), QUERY)
            queries["user"], queries["slot"], queries["count"] = users["user"], NO_ID, count
            ranked = ranker.rank(queries, states, now)
            if UNREADABLE in ranked.standing:
                raise UnreadableStateError
            ad_labels = ranker.model.ad_labels
            file = sink(_Lists(users, ranked.starts, ranked.ads, ranked.scores, ad_labels), client)
            texts = [pa.types.is_string(it.type) for it in (labels(users, "user"), ad_labels["id"])]
            yield record(len(users), file, texts, None)
    except (UserError, UnreadableStateError) as error:
        yield record(0, None, [False] * 2, str(error))
    except REDIS_ERRORS as error:
        yield record(0, None, [False] * 2, f"Redis failed: {error}. It is safe to export again.")


def _to_redis(settings: Settings, version: str, lists: _Lists, client: Client) -> None:
    keys, users, starts = Keys(settings), lists.users["user"].to_numpy(), lists.starts.tolist()
    names, shards = keys.tops(users), keys.shards_of(users)
    items = list(map(Item, given_ids(lists.labels, lists.ads), lists.scores.tolist()))
    expiry = max(1, round(settings.stream.idle_days * DAY))
    for shard in np.unique(shards).tolist():
        own, arguments = np.flatnonzero(shards == shard).tolist(), []
        for i in own:
            value = {"v": FORMAT, "model": version, "items": items[starts[i] : starts[i + 1]]}
            arguments += [int(users[i]), msgspec.json.encode(value)]
        written = [keys.erased(shard), *(names[i] for i in own)]
        client.eval(_STORE, len(written), *written, expiry, *arguments)


def _to_part(folder: str, lists: _Lists, _: Client) -> str:
    if (lists.users["user_text"].is_null().to_numpy() & (lists.users["user"].to_numpy() < 0)).any():
        raise UserError(
            "Redis holds only hashes of ids that are text, so they cannot be written to a file. "
            "Give the data folder: `freshrank export DIR --to FILE`."
        )
    owners = np.repeat(np.arange(len(lists.users)), np.diff(lists.starts))
    ranks = 1 + np.arange(len(owners)) - lists.starts[owners]
    ads = lists.labels["id"].take(lists.ads)
    columns = [labels(lists.users, "user").take(owners), ranks, ads, lists.scores]
    return write_parquet(pa.table(columns, ["user", "rank", "ad", "ctr"]), folder)


def _join(parts: list[str], schema: pa.Schema, uri: str) -> None:
    """Makes one file of the tasks' parts, holding one part at a time."""
    with replacing(uri) as output, pq.ParquetWriter(output, schema) as writer:
        for part in parts:
            writer.write_table(read_parquet(part).cast(schema))
