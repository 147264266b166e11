"""Builds a checkout's .venv for `./run`, with the standard library alone.

Usage: bootstrap.py base|dev|bench COMMAND...; the command replaces this process afterwards.
Or:    bootstrap.py EXTRA, which adds an extra while freshrank runs.
"""

import fcntl
import os
import shutil
import signal
import subprocess
import sys
import tomllib
import venv
from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
VENV = ROOT / ".venv"
PYTHON = VENV / "bin" / "python"
UV_VERSION = "0.14.0"
GROUPS = {"base": [], "dev": ["dev"], "bench": ["dev", "bench"]}
EXTRAS = {"onnx": ["onnx"], "deep": ["onnx", "deep"]}


def set_up(part: str) -> None:
    wanted = (ROOT / "pyproject.toml").read_bytes() + (ROOT / "constraints.txt").read_bytes()
    what = f"the `{part}` extra" if part in EXTRAS else "the Python packages"
    print(f"Installing {what} into .venv ...", file=sys.stderr)
    if not PYTHON.exists():
        shutil.rmtree(VENV, ignore_errors=True)
        venv.create(VENV, symlinks=True)
    uv, index = install_uv()
    groups = GROUPS.get(part, [])
    # An extra that is there follows its pins like the rest.
    there = (name for name in EXTRAS if (VENV / f"installed-{name}").exists())
    extras = sorted({*there, *EXTRAS.get(part, [])})
    chosen = [*(f"--group={name}" for name in groups), *(f"--extra={name}" for name in extras)]
    pinned = ["--requirements", "pyproject.toml", "--constraints", "constraints.txt"]
    env = {"UV_SYSTEM_CERTS": "1", "UV_HTTP_TIMEOUT": "180", **index, **os.environ}
    run([uv, "pip", "install", "--python", str(PYTHON), *pinned, *chosen], env)
    if part in GROUPS:
        link_checkout()
    for installed in ["base", *groups, *extras]:
        (VENV / f"installed-{installed}").write_bytes(wanted)


def install_uv() -> tuple[str, dict[str, str]]:
    """uv's path, and the variable that points it to pip's mirror, whose settings it ignores."""
    pip = [sys.executable, "-m", "pip"]
    if not find_spec("pip"):
        if uv := shutil.which("uv"):
            return uv, {}
        if not find_spec("ensurepip"):
            sys.exit("error: This Python comes without pip. Install pip or uv, and run this again.")
        run([str(PYTHON), "-m", "ensurepip"])
        pip = [str(PYTHON), "-m", "pip"]
    tools = VENV / f"uv-{UV_VERSION}"
    if not (tools / "bin" / "uv").exists():
        quietly = ["--quiet", "--disable-pip-version-check", "--upgrade"]
        install = [*pip, "install", *quietly, "--target", str(tools), f"uv=={UV_VERSION}"]
        run(install, {**os.environ, "PIP_ROOT_USER_ACTION": "ignore", "PIP_USER": "0"})
    asked = subprocess.run([*pip, "config", "get", "global.index-url"], capture_output=True)
    mirror = os.environ.get("PIP_INDEX_URL") or asked.stdout.decode().strip()
    return str(tools / "bin" / "uv"), {"UV_INDEX_URL": mirror} if mirror else {}


def link_checkout() -> None:
    """Makes `freshrank.*` the checkout's folders, for Python, mypy and import-linter alike."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    namespace = VENV / "checkout" / "freshrank"
    shutil.rmtree(namespace, ignore_errors=True)
    namespace.mkdir(parents=True)
    for folder in project["tool"]["setuptools"]["package-dir"].values():
        (namespace / folder).symlink_to(f"../../../{folder}")
    packages = next(VENV.glob("lib/python*/site-packages"))
    (packages / "freshrank.pth").write_text(os.path.relpath(namespace.parent, packages))


def run(command: list[str], env: dict[str, str] | None = None) -> None:
    done = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=sys.stderr, env=env, cwd=ROOT)
    if done.returncode:
        sys.exit("error: The set-up failed, for the reason above. Running this again resumes it.")


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with Path(__file__).open() as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            set_up(sys.argv[1])
    except KeyboardInterrupt:
        sys.exit(130)
    if sys.argv[2:]:
        os.execv("/bin/sh", ["sh", *sys.argv[2:]])
