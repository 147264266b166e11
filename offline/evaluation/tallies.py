"""Reduces any number of predictions, on Spark, to sums whose size is fixed."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as sql

from freshrank.core.intervals import GROUPS, Doubles

BINS = 8192  # even steps of the logit, from a method's highest prediction down to its lowest
_SURE = 1e-7  # no prediction counts as nearer than this to 0 or 1


class Tally(NamedTuple):
    """One method's sums by group of users and, for the first three, by bin."""

    shown: Doubles
    clicked: Doubles
    predicted: Doubles
    loss: Doubles
    flagged: Doubles  # impressions predicted above the threshold
    caught: Doubles  # those of them that were clicked
    users: Doubles
    user_auc: Doubles  # each user's own AUC times their impressions
    user_weight: Doubles  # the impressions of the users who have an AUC


def tally(predictions: DataFrame, methods: Sequence[str], threshold: float) -> dict[str, Tally]:
    """`predictions` has `user`, `clicked`, and a column of click rates for each method."""
    rates = [sql.col(method).cast("double") for method in methods]
    ends = predictions.select(*map(sql.min, rates), *map(sql.max, rates)).head(1)[0]
    rows = predictions.select(
        "user",
        sql.pmod(sql.xxhash64("user"), sql.lit(GROUPS)).alias("group"),
        sql.col("clicked").cast("double").alias("clicked"),
        sql.posexplode(sql.array(*rates)).alias("method", "rate"),
    )
    bins, users = _by_bin(rows, ends[: len(rates)], ends[len(rates) :], threshold), _by_user(rows)
    groups = np.unique(users["group"].to_numpy())

    def sums(table: pa.Table, method: int, name: str, width: int = 1) -> Doubles:
        own = table.filter(pc.field("method") == method)
        cells = np.searchsorted(groups, own["group"].to_numpy()) * width
        cells += own["bin"].to_numpy() if width > 1 else 0
        totals = np.bincount(cells, own[name].to_numpy(), len(groups) * width).astype(np.float64)
        return totals.reshape(-1, width) if width > 1 else totals

    return {
        method: Tally(
            *(sums(bins, number, name, BINS) for name in Tally._fields[:3]),
            *(sums(bins, number, name) for name in Tally._fields[3:6]),
            *(sums(users, number, name) for name in Tally._fields[6:]),
        )
        for number, method in enumerate(methods)
    }


def _clipped(rate: Column) -> Column:
    return sql.least(sql.greatest(rate, sql.lit(_SURE)), sql.lit(1 - _SURE))


def _logit(rate: Column) -> Column:
    return sql.log(_clipped(rate) / (1 - _clipped(rate)))


def _by_bin(
    rows: DataFrame, lowest: Sequence[float], highest: Sequence[float], threshold: float
) -> pa.Table:
    method, rate, clicked = rows["method"], rows["rate"], rows["clicked"]
    bottom, top = (sql.array(*(_logit(sql.lit(x)) for x in ends)) for ends in (lowest, highest))
    depth = (top[method] - _logit(rate)) / (top[method] - bottom[method] + 1e-12)
    flagged = (rate > threshold).cast("double")
    likelihood = sql.when(clicked > 0, _clipped(rate)).otherwise(1 - _clipped(rate))
    sums = rows.groupBy("method", "group", sql.floor(depth * BINS).alias("bin")).agg(
        sql.count("*").alias("shown"),
        sql.sum(clicked).alias("clicked"),
        sql.sum(rate).alias("predicted"),
        sql.sum(-sql.log(likelihood)).alias("loss"),
        sql.sum(flagged).alias("flagged"),
        sql.sum(flagged * clicked).alias("caught"),
    )
    return sums.toArrow()


def _by_user(rows: DataFrame) -> pa.Table:
    """A user's AUC is the share of their clicked and unclicked pairs in order; a tie is half."""
    hits, misses = sql.col("hits"), sql.col("misses")
    tied = rows.repartition("user").groupBy("user", "group", "method", "rate")
    levels = tied.agg(sql.sum("clicked").alias("hits"), sql.sum(1 - rows.clicked).alias("misses"))
    below = sql.sum(misses).over(Window.partitionBy("user", "method").orderBy("rate")) - misses / 2
    users = (
        levels.withColumn("in_order", hits * below)
        .groupBy("user", "group", "method")
        .agg(*(sql.sum(name).alias(name) for name in ("in_order", "hits", "misses")))
    )
    has_auc, weight = hits * misses > 0, hits + misses
    auc = sql.col("in_order") / (hits * misses)
    sums = users.groupBy("method", "group").agg(
        sql.count("*").alias("users"),
        sql.sum(sql.when(has_auc, auc * weight).otherwise(0.0)).alias("user_auc"),
        sql.sum(sql.when(has_auc, weight).otherwise(0.0)).alias("user_weight"),
    )
    return sums.toArrow()
