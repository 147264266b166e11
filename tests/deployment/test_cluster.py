import os
import re
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from freshrank.cli.stack import local_stack, with_services
from freshrank.deploy.java import java_home
from tests.deployment.runs import SECONDS, model_sums, recommendations, states

DOCS = Path(__file__).parents[2] / "docs" / "deploy.md"


@pytest.fixture(autouse=True)
def _without_archives(tmp_path):
    """The archive and its unpacked copies take gigabytes, and pytest keeps its folders."""
    yield
    (tmp_path / "freshrank.tar").unlink(missing_ok=True)
    shutil.rmtree(tmp_path / "home" / "servers", ignore_errors=True)


def test_the_documented_spark_submit_equals_one_machine(
    reference, reference_answers, bare_cli, tmp_path, monkeypatch
):
    cli = bare_cli
    for name in ("FRESHRANK_KAFKA_BOOTSTRAP", "FRESHRANK_REDIS_URL", "PYTHONPATH"):
        monkeypatch.delenv(name, raising=False)
    venv.create(tmp_path / "empty", symlinks=True)
    empty = tmp_path / "empty" / "bin" / "python"
    for package in ("freshrank", "numpy"):
        tried = subprocess.run([empty, "-c", f"import {package}"], capture_output=True, text=True)
        assert f"No module named '{package}'" in tried.stderr

    cli("pack", "freshrank.tar", timeout=SECONDS)
    [status] = cli.json("up", "--cluster", timeout=SECONDS)
    settings = with_services(cli.settings, "kafka", "redis")
    [function] = re.findall(r"^submit\(\) \{$.*?^\}$", DOCS.read_text(), re.MULTILINE | re.DOTALL)
    variables = {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "JAVA_HOME": str(java_home()),
        "MASTER": status["spark"],
        "EXECUTOR_PYTHON": str(empty),
        "SPARK_LOCAL_IP": "127.0.0.1",
    }

    def submit(*args):
        command = ["sh", "-c", f'{function}\nsubmit "$@"', "sh", *args]
        # As a process of the home, it is ended with the cluster.
        processes = local_stack(settings).processes
        child = processes.spawn(args[0], command, cli.environment() | variables, tmp_path)
        assert child.wait(SECONDS) == 0, processes.log(args[0]).read_text()[-8000:]

    submit("train", reference.data)
    assert model_sums(settings) == model_sums(reference.settings)
    cli("replay", reference.log)
    submit("stream", "--until-caught-up")
    assert states(settings) == states(reference.settings)
    assert recommendations(cli) == reference_answers

    for worker in ("spark-worker-1", "spark-worker-2"):
        work = local_stack(settings).folder(worker) / "work"
        assert any("Finished task" in log.read_text() for log in work.glob("*/*/stderr"))
