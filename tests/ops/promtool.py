"""Prometheus's own checker. conda-forge's build leaves it out, so Debian's is unpacked."""

import shutil
import subprocess
from tempfile import TemporaryDirectory

from freshrank.deploy.cache import cached


def promtool(*arguments, cwd=None, text=None):
    program = shutil.which("promtool") or cached("promtool", "apt", _has_it, _unpack) / "promtool"
    command = [program, *arguments]
    done = subprocess.run(command, cwd=cwd, input=text, capture_output=True, text=True)
    assert not done.returncode, done.stdout + done.stderr


def _has_it(folder):
    return (folder / "promtool").exists()


def _unpack(folder):
    """Needs no root, since apt keeps its lists in the scratch folder. It checks the signatures."""
    assert shutil.which("apt-get"), "Put promtool, which comes with Prometheus, on PATH."
    with TemporaryDirectory(dir=folder) as name:
        scratch = folder / name
        (scratch / "partial").mkdir()
        apt = ["apt-get", "-qq", "-o", f"Dir::State::Lists={name}", "-o", f"Dir::Cache={name}"]
        subprocess.run([*apt, "update"], check=False)  # some other source may be out of reach
        # Later releases have a package for the tool alone.
        if subprocess.run([*apt, "download", "promtool"], cwd=scratch).returncode:
            subprocess.run([*apt, "download", "prometheus"], cwd=scratch, check=True)
        [package] = scratch.glob("*.deb")
        subprocess.run(["dpkg-deb", "--extract", package, scratch / "root"], check=True)
        (scratch / "root/usr/bin/promtool").replace(folder / "promtool")
