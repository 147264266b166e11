"""Shards of examples, and running one piece of work on each of them.

The data alone decides the shards, and their answers come back in order, so the result of
training does not depend on the number of executors.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np
import pyarrow as pa
from pyarrow import fs
from pyspark.sql import SparkSession

from freshrank.core.arrays import Ints, Records
from freshrank.core.descent import renumber
from freshrank.core.linear import Linear, weight_indices
from freshrank.core.profiles import Profiles
from freshrank.offline.blocks import bucket_count
from freshrank.offline.ctr.examples import FIELD_COLUMNS, Examples, field_matrix
from freshrank.offline.partitions import read_parquet
from freshrank.offline.scratch import new_file
from freshrank.stores.files import locate

SHARD_ROWS = 1 << 20
# An answer can take 60 MB, and Spark fails a job whose answers pass 1 GB together.
_SHARDS_PER_JOB = 16

Answer = TypeVar("Answer")


class Census(NamedTuple):
    """The weights that some rows use."""

    used: Ints  # their places in the model's table
    rows: Records  # how many use each: before the validation period, then in all
    terms: Ints  # a term that uses each; hashing lets terms share a weight
    values: Ints  # the values of that term's fields


class Shard(NamedTuple):
    number: int
    census: Census
    indices: Ints  # by row and term, a place in the census
    clicked: Records
    training: int  # how many rows come before the validation period


class Runner(Protocol):
    def __call__(self, work: Callable[[Shard, Any], Answer], shared: Any) -> Iterator[Answer]:
        """Yields `work(shard, shared)` for each shard, in order."""


class Reading(NamedTuple):
    """How examples become a shard."""

    terms: Ints
    size: int  # of the table of weights
    validation_start: int
    profiles: Profiles | None = None  # to use in place of those that the examples were made with


def new_shard(number: int, blank: Linear, fields: Ints, clicked: Records, training: int) -> Shard:
    indices, size, width = weight_indices(blank, fields), len(blank.weights), len(blank.terms)
    numbers, firsts = np.zeros(size, np.int32), np.zeros(size + 1, np.int64)
    uses = np.zeros((2, size + 1), np.int32)
    renumber(indices.ravel(), numbers, firsts, uses[0], 0, training * width)
    renumber(indices.ravel(), numbers, firsts, uses[1], training * width, indices.size)
    given, taken = slice(1, 1 + firsts[0]), np.flatnonzero(numbers)
    used = np.empty(len(taken), np.int32)
    used[numbers[taken] - 1] = taken
    row, term = np.divmod(firsts[given], width)
    values = fields[row[:, None], blank.terms[term]]
    census = Census(used, uses[:, given].cumsum(0, np.int32), term.astype(np.int32), values)
    return Shard(number, census, indices, clicked, training)


def load_shard(number: int, files: list[str], reading: Reading) -> Shard:
    """The rows take an order that does not depend on how they were split into files."""
    columns = ["user", "time", "clicked", *FIELD_COLUMNS]
    rows = pa.concat_tables(read_parquet(file, columns) for file in files)
    users, late = rows["user"].to_numpy(), rows["time"].to_numpy() >= reading.validation_start
    order = np.lexsort((users, late))
    fields = field_matrix(rows, reading.profiles).take(order, axis=0)
    blank = Linear(reading.terms, np.empty(0, np.int64), np.empty(reading.size, np.float32), 0.0)
    clicked = rows["clicked"].to_numpy()[order]
    return new_shard(number, blank, fields, clicked, int((~late).sum()))


def in_memory(shards: list[Shard]) -> Runner:
    def run(work: Callable[[Shard, Any], Answer], shared: Any) -> Iterator[Answer]:
        return (work(shard, shared) for shard in shards)

    return run


def _save(shard: Shard, folder: str) -> str:
    filesystem, path = locate(uri := new_file(folder))
    numbers = np.array([shard.number, shard.training])
    with filesystem.open_output_stream(path) as file:
        for array in (*shard.census, shard.indices, shard.clicked.view(np.uint8), numbers):
            pa.ipc.write_tensor(pa.Tensor.from_numpy(array), file)
    return uri


def _saved(uri: str) -> Shard:
    """A local file is mapped: copying it would take half as long as an epoch on it."""
    filesystem, path = locate(uri)
    local = isinstance(filesystem, fs.LocalFileSystem)
    with pa.memory_map(path) if local else filesystem.open_input_file(path) as file:
        census = Census(*(pa.ipc.read_tensor(file).to_numpy() for _ in Census._fields))
        indices, clicked, numbers = (pa.ipc.read_tensor(file).to_numpy() for _ in range(3))
    number, training = numbers.tolist()
    return Shard(number, census, indices, clicked.view(bool), training)


def runner_for(spark: SparkSession, examples: Examples, reading: Reading, folder: str) -> Runner:
    """Making a shard takes longer than an epoch on it does, so they are kept in `folder`."""
    count = bucket_count(examples.rows, SHARD_ROWS)
    files: dict[int, list[str]] = {}
    for bucket, file in examples.files.items():
        files.setdefault(bucket % count, []).append(file)
    shards, context = sorted(files.items()), spark.sparkContext
    if count == 1:  # nothing could run in parallel, and a job costs more than the work
        return in_memory([load_shard(*shards[0], reading)])
    made = context.parallelize(shards, len(shards)).map(lambda shard: load_shard(*shard, reading))
    uris = made.map(lambda shard: _save(shard, folder)).collect()

    def run(work: Callable[[Shard, Any], Answer], shared: Any) -> Iterator[Answer]:
        sent = context.broadcast(shared)
        for at in range(0, len(uris), _SHARDS_PER_JOB):
            wave = uris[at : at + _SHARDS_PER_JOB]
            tasks = context.parallelize(wave, len(wave))
            yield from tasks.map(lambda uri: work(_saved(uri), sent.value)).collect()
        sent.destroy()

    return run
