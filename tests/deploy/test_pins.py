import tomllib
from importlib.metadata import version
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from freshrank.deploy.cache import PINS

ROOT = Path(__file__).parents[2]


def names(requirements):
    return {canonicalize_name(Requirement(line).name) for line in requirements}


def test_every_python_dependency_is_pinned():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    groups = [project["project"]["dependencies"], *project["dependency-groups"].values()]
    lines = (ROOT / "constraints.txt").read_text().splitlines()
    unpinned = set().union(*map(names, groups)) - names(line for line in lines if "==" in line)
    assert not unpinned, "run the command at the top of constraints.txt"


def test_the_kafka_connector_has_sparks_version():
    connector = f"spark-sql-kafka-0-10_2.13-{version('pyspark')}.jar"
    assert connector in (PINS / "spark-kafka.sha256").read_text()
