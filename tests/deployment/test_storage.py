import os
import time
from pathlib import Path

import pyspark
import pytest
from msgspec.structs import replace
from pyarrow import fs

from freshrank.deploy.java import java_home
from freshrank.deploy.layout import HOST, free_ports, is_free
from freshrank.stores.files import locate
from freshrank.stores.learnt import read_status
from freshrank.stores.models import ModelStore
from freshrank.stores.tables import ingest_file
from tests.deployment.installs import jars, moto_python
from tests.deployment.runs import SECONDS, model_sums, recommendations, running, states
from tests.drill.waiting import wait_for
from tests.learning import test_loop as loop
from tests.learning.traffic import reports


def _classpath(paths):
    return os.pathsep.join(map(str, paths))


@pytest.fixture
def s3(processes, monkeypatch):
    """A bucket in moto. Every client is told all that it would otherwise ask the cloud for."""
    port = next(free_ports(set()))
    endpoint = f"http://{HOST}:{port}"
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    variables = {
        "ENDPOINT_URL": endpoint,
        "ACCESS_KEY_ID": "test",
        "SECRET_ACCESS_KEY": "test",
        "REGION": "us-east-1",
        "DEFAULT_REGION": "us-east-1",
        "EC2_METADATA_DISABLED": "true",
        "CONFIG_FILE": os.devnull,
        "SHARED_CREDENTIALS_FILE": os.devnull,
    }
    for name, value in variables.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    processes.spawn("moto", [moto_python(), "-m", "moto.server", "-H", HOST, "-p", str(port)])
    wait_for("moto", lambda: b"Running on" in processes.log("moto").read_bytes())
    owner = fs.S3FileSystem(
        endpoint_override=endpoint, region="us-east-1", allow_bucket_creation=True
    )
    owner.create_dir("bucket")
    return "s3a://bucket/freshrank", {
        "spark.driver.extraClassPath": _classpath(jars("s3a")),
        "spark.hadoop.fs.s3a.endpoint": endpoint,
        "spark.hadoop.fs.s3a.endpoint.region": "us-east-1",
        "spark.hadoop.fs.s3a.path.style.access": "true",
        "spark.hadoop.fs.s3a.aws.credentials.provider": (
            "software.amazon.awssdk.auth.credentials.EnvironmentVariableCredentialsProvider"
        ),
    }


@pytest.fixture
def hdfs(processes, tmp_path):
    """A name node and a data node, on loopback."""
    port = next(free_ports(set()))
    classpath = _classpath([*jars("hdfs"), Path(pyspark.__file__).parent / "jars" / "*"])
    command = [java_home() / "bin" / "java", "-Xmx400m", f"-Dtest.build.data={tmp_path / 'hdfs'}"]
    command += ["org.apache.hadoop.test.MiniDFSClusterManager", "-format", "-nnport", str(port)]
    details = tmp_path / "hdfs.json"  # written once the data node has joined
    child = processes.spawn(
        "hdfs", [*command, "-writeDetails", details], {"CLASSPATH": classpath}, tmp_path
    )
    wait_for("HDFS", lambda: details.exists() or child.poll() is not None)
    assert not is_free(port), processes.log("hdfs").read_text()
    return f"hdfs://{HOST}:{port}/freshrank", {}


def _files_under(uri):
    files, path = locate(uri)
    found = files.get_file_info(fs.FileSelector(path, allow_not_found=True, recursive=True))
    return [it.path for it in found if it.is_file]


@pytest.mark.parametrize("store", ["s3", "hdfs"])
def test_data_models_and_checkpoints(reference, reference_answers, cli, request, store):
    root, conf = request.getfixturevalue(store)
    local = cli.settings
    settings = cli.settings = replace(
        local,
        spark=replace(local.spark, conf=local.spark.conf | conf),
        data=replace(local.data, work_dir=f"{root}/work"),
        models=replace(local.models, dir=f"{root}/models"),
        stream=replace(local.stream, checkpoint_dir=f"{root}/checkpoints"),
        archive=replace(local.archive, dir=f"{root}/archive"),
    )
    files, path = locate(f"{root}/data")
    files.create_dir(path)
    fs.copy_files(str(reference.data), path, fs.LocalFileSystem(), files)

    cli("train", f"{root}/data", timeout=SECONDS)
    assert model_sums(settings) == model_sums(reference.settings)
    assert any(name.endswith(".parquet") for name in _files_under(f"{root}/work"))

    cli("replay", f"{root}/data/behavior_log.csv")
    with running(cli, "stream"):
        wait_for(
            "a commit in the checkpoint",
            lambda: any(
                name.endswith("/commits/0") for name in _files_under(f"{root}/checkpoints")
            ),
            every=1,
        )
        assert states(settings) == states(reference.settings)
    assert not _files_under(f"{root}/checkpoints")
    assert recommendations(cli) == reference_answers
    [archived] = cli.json("archive", timeout=SECONDS)
    assert archived["rows"]["events"] == reference.events

    # The pointer to the live version is replaced in place, and versions are deleted.
    models = ModelStore(settings)
    first = models.live_version()
    second = models.publish(models.load(first), settings, "", {}).version
    models.promote(second)
    assert models.history() == [second, first]
    assert models.roll_back() == first
    assert models.prune(keep=0) == [second]
    assert models.versions() == [first]

    # A source that changes and keeps its size is converted again.
    def rows_of(content):
        with files.open_output_stream(f"{path}/more.csv") as file:
            file.write(b"user,time_stamp,btag,cate,brand\n" + content)
        return ingest_file(f"{root}/data/more.csv", settings).read(["user"]).to_pydict()

    assert rows_of(b"1,1494000000,pv,2,3\n") == {"user": [1]}
    time.sleep(1)  # S3 keeps times to the second
    assert rows_of(b"2,1494000000,pv,2,3\n") == {"user": [2]}


@pytest.mark.parametrize("store", ["s3", "hdfs"])
def test_the_learner_goes_on_from_its_checkpoint(settings, request, store):
    models = replace(settings.models, dir=f"{request.getfixturevalue(store)[0]}/models")
    settings = loop.quick(replace(settings, models=models))
    shown = reports(loop.serve(settings, loop.live(settings), range(100)), "impression")
    for start in (0, 200):
        loop.tell(settings, shown[start : start + 200])
        assert loop.catch_up(settings).examples == start + 200
    assert not read_status(settings).joins.get("repeated_feedback")


def test_a_refused_permission_on_hdfs_is_named(hdfs, bare_cli):
    where = ("--set", f"models.dir={hdfs[0]}")
    files, path = locate(hdfs[0])
    files.create_dir(path)
    with files.open_output_stream(f"{path}/live.json") as file:
        file.write(b'{"format": 1, "history": ["v1-000000"]}')
    done = bare_cli("models", "prune", *where, env={"HADOOP_USER_NAME": "guest"}, check=False)
    assert done.stderr.startswith("error: Storage failed")
    assert "Permission denied" in done.stderr
