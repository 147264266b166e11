"""Rewrites pins/ for the versions named here and in conda.py.

Run `python -m freshrank.deploy.update_pins` in a checkout. It pins the conda packages of the
platform that it runs on.
"""

import asyncio
import hashlib
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

from jgo.maven import MavenContext, Model

from freshrank.deploy import conda, maven
from freshrank.deploy.cache import PINS

KAFKA_VERSION = "4.3.2"
# The rest of what these two depend on ships inside pyspark, or draws windows and fonts.
_CONNECTOR_NEEDS = ("spark-token-provider-kafka", "kafka-clients", "commons-pool2")
_HEADLESS_JDK = ("openjdk", "libzlib", "libstdcxx", "libgcc", "libcxx")


def _dependencies(coordinates: str) -> list[str]:
    group, artifact, release = coordinates.split(":")
    # POMs left in ~/.m2 without their jars would break spark-submit's --packages.
    with TemporaryDirectory() as poms:
        remote = {"central": maven.repository()[0]}
        context = MavenContext(repo_cache=Path(poms), remote_repos=remote)
        pom = context.project(group, artifact).at_version(release).pom()
        found, _ = Model(pom, context).dependencies()
    needed = (one for one in found if one.scope in ("compile", "runtime"))
    return [f"{one.groupId}:{one.artifactId}:{one.version}" for one in needed]


def _pin_jars(name: str, jars: list[str]) -> None:
    pins = {}
    for group, artifact, release in (jar.split(":") for jar in jars):
        path = f"{group.replace('.', '/')}/{artifact}/{release}/{artifact}-{release}.jar"
        pins[path] = hashlib.sha256(maven.fetch(*maven.repository(), path)).hexdigest()
    _write(PINS / f"{name}.sha256", pins)


def _write(file: Path, pins: dict[str, str]) -> None:
    file.write_text("".join(f"{pins[path]}  {path}\n" for path in sorted(pins)))


def main() -> None:
    kafka = f"org.apache.kafka:kafka_2.13:{KAFKA_VERSION}"
    needed = _dependencies(kafka)
    # Kafka's POM lacks the binding that makes it log.
    binding = next(jar for jar in needed if ":log4j-core:" in jar).replace("-core", "-slf4j-impl")
    _pin_jars("kafka", [kafka, binding, *needed])

    connector = f"org.apache.spark:spark-sql-kafka-0-10_2.13:{version('pyspark')}"
    needed = [j for j in _dependencies(connector) if j.split(":")[1].startswith(_CONNECTOR_NEEDS)]
    _pin_jars("spark-kafka", [connector, *needed])

    for package in conda.VERSIONS:
        pins = {
            f"{record.subdir}/{record.file_name}": record.sha256.hex()
            for record in asyncio.run(conda.solve(package))
            if record.sha256 and (package != "openjdk" or record.name.normalized in _HEADLESS_JDK)
        }
        _write(conda.pin_file(package), pins)


if __name__ == "__main__":
    main()
