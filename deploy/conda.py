"""Pinned programs from conda-forge or the user's mirror of it, installed without root."""

import asyncio
import os
import shutil
from functools import partial
from pathlib import Path

import rattler
import yaml

from freshrank.deploy.cache import PINS, cached, read_pins
from freshrank.schemas.errors import UserError
from freshrank.stores.progress import progress, stderr

VERSIONS = {"redis-server": "8.8.0", "openjdk": "21.0.10"}


def pin_file(package: str) -> Path:
    return PINS / f"{package}-{rattler.Subdir.current()}.sha256"


def prefix(package: str) -> Path:
    """The folder in which `package` is installed, downloaded unless it is cached."""
    pins = read_pins(pin_file(package)) if pin_file(package).exists() else {}
    return cached(package, pins or VERSIONS[package], partial(_install, package, pins)) / "env"


def channel() -> rattler.Channel:
    if url := os.environ.get("FRESHRANK_CONDA_MIRROR"):
        return rattler.Channel(url)
    file = Path(os.environ.get("CONDARC") or Path.home() / ".condarc")
    try:
        condarc = (yaml.safe_load(file.read_bytes()) if file.exists() else None) or {}
    except yaml.YAMLError as error:
        raise UserError(f"Cannot read conda's settings in {file}: {error}") from None
    server = (
        (condarc.get("custom_channels") or {}).get("conda-forge")
        or os.environ.get("CONDA_CHANNEL_ALIAS")
        or condarc.get("channel_alias")
    )
    return rattler.Channel(f"{server.rstrip('/')}/conda-forge" if server else "conda-forge")


async def solve(package: str) -> list[rattler.RepoDataRecord]:
    """The pinned version and what it needs, with the checksums that the channel lists."""
    return await rattler.solve(
        [channel()],
        [f"{package}=={VERSIONS[package]}"],
        gateway=rattler.Gateway(client=_client()),
        virtual_packages=rattler.VirtualPackage.detect(),
    )


def _client() -> rattler.Client:
    return rattler.Client.from_config(rattler.Config.load_from_default_locations("pixi"))


def _record(path: str, sha256: str) -> rattler.RepoDataRecord:
    subdir, file = path.split("/")
    name, version, build = file.removesuffix(".conda").removesuffix(".tar.bz2").rsplit("-", 2)
    package = rattler.PackageRecord(
        name, version, rattler.BuildString(build), 0, subdir, sha256=bytes.fromhex(sha256)
    )
    base = channel().base_url
    return rattler.RepoDataRecord(package, file, f"{base.rstrip('/')}/{path}", base)


def _install(package: str, pins: dict[str, str], folder: Path) -> None:
    async def install() -> None:
        await rattler.install(
            [_record(*pin) for pin in pins.items()] or await solve(package),
            folder / "env",
            cache_dir=folder / "packages",
            client=_client(),
            execute_link_scripts=False,
            show_progress=stderr.is_terminal,
        )

    shutil.rmtree(folder / "env", ignore_errors=True)
    with progress(f"Downloading {package} {VERSIONS[package]}"):
        try:
            asyncio.run(install())
        except Exception as error:  # rattler's errors share no base class
            raise UserError(
                f"Cannot install {package}: {error}. Check the network, or name a conda-forge "
                "mirror in ~/.condarc or FRESHRANK_CONDA_MIRROR, and run this again."
            ) from None
