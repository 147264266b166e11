import os
import signal
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest

from freshrank.stores.kafka import ensure_topics
from freshrank.stores.spark import spark_session
from tests.deploy.waiting import ended, listening_hosts, until

LONG_JOB = """
import pathlib, sys, time
from freshrank.schemas.settings import Settings
from freshrank.schemas.settings.services import SparkSettings
from freshrank.stores.spark import spark_session

def work(_):
    pathlib.Path("working").touch()
    time.sleep(120)

spark = SparkSettings(conf={"spark.hadoop.fs.s3a.secret.key": "hush-hush"})
try:
    with spark_session(Settings(home="home", spark=spark), "job") as session:
        session.sparkContext.parallelize([0], 1).foreach(work)
except KeyboardInterrupt:
    pass
"""


def test_workers_run_this_python_with_one_blas_thread(spark):
    def describe(_):
        return sys.executable, os.environ["OPENBLAS_NUM_THREADS"]

    assert spark.sparkContext.parallelize([0], 1).map(describe).collect() == [(sys.executable, "1")]


def test_an_open_session_is_shared_and_stays_open(spark, settings):
    with spark_session(settings, "inner") as inner:
        assert inner is spark
    assert spark.range(3).count() == 3


def test_spark_writes_to_and_reads_from_kafka(spark, settings):
    ensure_topics(settings)
    servers = {"kafka.bootstrap.servers": settings.kafka.bootstrap}
    topic = settings.kafka.topic("events")
    rows = spark.sql("select 'hello' as value")
    rows.write.format("kafka").options(**servers, topic=topic).save()
    read = spark.read.format("kafka").options(**servers, subscribe=topic).load()
    assert [bytes(row.value) for row in read.collect()] == [b"hello"]


def test_workers_import_pyspark_from_files_and_collect_little(spark):
    def describe(_):
        import gc

        import pyspark

        gc.collect()
        return ".zip" in pyspark.__file__, len(gc.get_objects()) < gc.get_freeze_count()

    assert spark.sparkContext.parallelize([0], 1).map(describe).collect() == [(False, True)]


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_job_is_private_and_quiet_and_ends_with_its_process(spark_settings, tmp_path, stop):
    command = [sys.executable, "-c", LONG_JOB]
    job = subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    try:
        until((tmp_path / "working").exists, 120)
        family = psutil.Process(job.pid).children(recursive=True)
        hosts, commands = set(), []
        for process in family:
            with suppress(psutil.NoSuchProcess):  # the JVM runs short-lived tools
                hosts |= listening_hosts(process)
                commands.append(" ".join(process.cmdline()))
        assert hosts == {"127.0.0.1"}
        assert any("SparkSubmit" in command for command in commands)
        assert not any("hush-hush" in command for command in commands)
        job.send_signal(stop)
        said = job.communicate(timeout=60)[0].decode()
        assert not said, said
        until(lambda: all(map(ended, family)))
    finally:
        job.kill()
