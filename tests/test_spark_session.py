import os
import sys

from freshrank.stores.spark import spark_session


def test_workers_run_this_python_with_one_blas_thread(spark):
    def describe(_):
        return sys.executable, os.environ["OPENBLAS_NUM_THREADS"]

    assert spark.sparkContext.parallelize([0], 1).map(describe).collect() == [(sys.executable, "1")]


def test_an_open_session_is_shared_and_stays_open(spark, settings):
    with spark_session(settings, "inner") as inner:
        assert inner is spark
    assert spark.range(3).count() == 3


def test_spark_writes_to_and_reads_from_kafka(spark, settings):
    from freshrank.stores.kafka import ensure_topics

    ensure_topics(settings)
    servers = {"kafka.bootstrap.servers": settings.kafka.bootstrap}
    topic = settings.kafka.topic("events")
    rows = spark.sql("select 'hello' as value")
    rows.write.format("kafka").options(**servers, topic=topic).save()
    read = spark.read.format("kafka").options(**servers, subscribe=topic).load()
    assert [bytes(row.value) for row in read.collect()] == [b"hello"]
