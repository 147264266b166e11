"""The archive has Python workers of its own, which get the processor when the stream rests.

Spark keeps a pool of workers for each environment, and a function takes the context's as it is
first used. In one pool, the stream would wait for every new worker to load the model.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from pyspark.sql import SparkSession

from freshrank.stores.spark_daemon import NICENESS_VARIABLE

NICENESS = 10


@contextmanager
def tasks_give_way(spark: SparkSession, do: bool = True) -> Iterator[None]:
    """For the Python functions that are handed to Spark within the block.

    Threads share the context. If two blocks overlap, a function may run at the other's priority.
    """
    context = spark.sparkContext
    before = context.environment
    context.environment = before | {NICENESS_VARIABLE: str(NICENESS if do else 0)}
    try:
        yield
    finally:
        context.environment = before
