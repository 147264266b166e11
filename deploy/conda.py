"""Pinned programs from conda-forge or the user's mirror of it, installed without root."""

import asyncio
import itertools
import os
import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path

import rattler
import yaml

from freshrank.deploy.cache import PINS, cached, read_pins
from freshrank.schemas.errors import UserError
from freshrank.stores.home import write_atomically
from freshrank.stores.progress import progress

VERSIONS = {"redis-server": "8.8.0", "openjdk": "21.0.10"}


def pin_file(package: str) -> Path:
    return PINS / f"{package}-{rattler.Subdir.current()}.sha256"


def prefix(package: str) -> Path:
    """The folder in which `package` is installed, downloaded unless it is cached."""
    pins = read_pins(pin_file(package)) if pin_file(package).exists() else {}
    install = partial(_install, package, pins)
    return cached(package, pins or VERSIONS[package], _intact, install) / "env"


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
    return rattler.Client.from_config(rattler.Config.load_from_default_locations("freshrank"))


def _record(path: str, sha256: str) -> rattler.RepoDataRecord:
    subdir, file = path.split("/")
    name, version, build = file.removesuffix(".conda").removesuffix(".tar.bz2").rsplit("-", 2)
    package = rattler.PackageRecord(
        name, version, rattler.BuildString(build), 0, subdir, sha256=bytes.fromhex(sha256)
    )
    base = channel().base_url
    return rattler.RepoDataRecord(package, file, f"{base.rstrip('/')}/{path}", base)


def _sizes(folder: Path) -> set[str]:
    files = (file for file in (folder / "env").rglob("*") if not file.is_dir())
    return {f"{file.relative_to(folder)} {file.lstat().st_size}" for file in files}


def _intact(folder: Path) -> bool:
    """Whether an installation finished, and has lost nothing since."""
    listing = folder / "sizes"
    return listing.exists() and set(listing.read_text().splitlines()) <= _sizes(folder)


class _Megabytes(rattler.InstallerReporter):
    def __init__(self, advance: Callable[[float], None]) -> None:
        self._advance = advance
        self._tokens = itertools.count()
        self._received: dict[int, int] = {}

    def on_download_start(self, cache_entry: int) -> int:
        return next(self._tokens)

    def on_download_progress(self, download_idx: int, progress: int, total: int | None) -> None:
        self._advance((progress - self._received.get(download_idx, 0)) / 1e6)
        self._received[download_idx] = progress


def _install(package: str, pins: dict[str, str], folder: Path) -> None:
    async def install(advance: Callable[[float], None]) -> None:
        await rattler.install(
            [_record(*pin) for pin in pins.items()] or await solve(package),
            folder / "env",
            cache_dir=folder / "packages",
            client=_client(),
            execute_link_scripts=False,
            show_progress=False,
            reporter=_Megabytes(advance),  # type: ignore[abstract]  # the rest do nothing
        )

    shutil.rmtree(folder)
    folder.mkdir()
    with progress(f"Downloading {package} {VERSIONS[package]} (MB)") as advance:
        try:
            asyncio.run(install(advance))
        except UserError:
            raise
        except Exception as error:  # rattler's errors share no base class
            raise UserError(
                f"Cannot install {package}: {' '.join(str(error).split())}. Check the network, or "
                "name a conda-forge mirror in ~/.condarc or FRESHRANK_CONDA_MIRROR, and try again."
            ) from None
    shutil.rmtree(folder / "packages")
    write_atomically(folder / "sizes", "\n".join(_sizes(folder)).encode())
