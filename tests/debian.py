"""Programs that conda-forge lacks, unpacked from Debian's packages into the download cache."""

import shutil
import subprocess
from tempfile import TemporaryDirectory

from freshrank.deploy.cache import cached


def unpacked(program, *attempts):
    """The root of the files that the first of these apt-get commands to succeed downloads."""

    def fill(folder):
        """Needs no root, since apt keeps its lists in the scratch folder. It checks signatures."""
        assert shutil.which("apt-get"), f"These tests need {program} on PATH."
        with TemporaryDirectory(dir=folder) as name:
            scratch = folder / name
            (scratch / "partial").mkdir()
            places = [f"Dir::{it}={name}" for it in ("State::Lists", "Cache", "Cache::Archives")]
            apt = ["apt-get", "-qq", *(f"-o{it}" for it in (*places, "Debug::NoLocking=1"))]
            subprocess.run([*apt, "update"], check=False)  # some other source may be out of reach
            codes = (subprocess.run([*apt, *it.split()], cwd=scratch).returncode for it in attempts)
            assert 0 in codes, f"apt could not download {program}. Put it on PATH."
            for package in scratch.glob("*.deb"):
                subprocess.run(["dpkg-deb", "--extract", package, scratch / "root"], check=True)
            (scratch / "root").replace(folder / "root")

    return cached(program, attempts, lambda folder: (folder / "root").exists(), fill) / "root"
