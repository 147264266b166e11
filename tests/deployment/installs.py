"""The servers and tools that only these tests need. Each is cached, or the test says what to do."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from unittest.mock import patch

import pytest

from freshrank.deploy import conda, maven
from freshrank.deploy.cache import cached, read_pins

_MOTO = ("moto[s3]==5.2.5", "flask", "flask-cors")


def program(name, debian_package):
    found = shutil.which(name, path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin")
    return found or pytest.fail(f"{name} is missing: apt-get install {debian_package}", False)


def jars(name):
    return maven.pinned_jars(name, read_pins(Path(__file__).parent / "pins" / f"{name}.sha256"))


def _from_conda(name, version):
    with patch.dict(conda.VERSIONS, {name: version}):
        return str(conda.prefix(name) / "bin" / name)


def valkey_server():
    return _from_conda("valkey-server", "9.1.0")


def docker_compose():
    return _from_conda("docker-compose", "5.5.1")


def moto_python():
    """A Python that has moto, apart from ours, where the AWS libraries would only add weight."""

    def install(folder):
        subprocess.run([sys.executable, "-m", "venv", "--clear", folder], check=True)
        pip = [folder / "bin" / "python", "-m", "pip", "install", "--quiet", "--no-compile"]
        subprocess.run([*pip, *_MOTO], check=True)
        (folder / "installed").touch()

    folder = cached("moto", _MOTO, lambda folder: (folder / "installed").exists(), install)
    return folder / "bin" / "python"
