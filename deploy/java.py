"""A JDK on which both Kafka and Spark run."""

import functools
import os
import re
import subprocess
from pathlib import Path

SUPPORTED_VERSIONS = ("17", "21", "25")


@functools.cache
def java_home() -> Path:
    """JAVA_HOME or the `java` on PATH if it fits, and otherwise a JDK in the download cache."""
    named = os.environ.get("JAVA_HOME")
    if home := (named and fitting_home(f"{named}/bin/java")) or fitting_home("java"):
        return home

    from freshrank.deploy import conda

    return conda.prefix("openjdk") / "lib" / "jvm"


def fitting_home(java: str) -> Path | None:
    """The home of the JDK behind this command, if it runs and has a supported version."""
    try:
        shown = subprocess.run([java, "-XshowSettings:properties", "-version"], capture_output=True)
    except OSError:
        return None
    properties = dict(re.findall(r"(\S+) = (.*)", os.fsdecode(shown.stderr)))
    fits = properties.get("java.specification.version") in SUPPORTED_VERSIONS
    return Path(properties["java.home"]) if fits else None
