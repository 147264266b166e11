"""Puts a dataset into a folder whole or not at all, and replaces only what the simulator wrote."""

import fcntl
import hashlib
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec
from xxhash import xxh3_64

from freshrank.producers.simulator.parameters import MANIFEST, Manifest
from freshrank.schemas.errors import UserError

# In the order of publishing. The catalog arrives last and leaves first, because any of the other
# tables may be absent from a dataset.
_STEMS = ("names", "true_ctr", "user_profile", "raw_sample", "behavior_log", "ad_feature")


class Folder:
    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._staging = directory / ".simulating"

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Keeps other runs out, and leaves no staged file behind."""
        self._directory.mkdir(parents=True, exist_ok=True)
        lock = os.open(self._directory, os.O_RDONLY)
        try:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise UserError(
                    f"Another simulation is writing to {self._directory}. "
                    "Wait for it, or choose another folder."
                ) from None
            self._own_files()
            self._clear_staging()
            self._staging.mkdir()
            try:
                yield
            finally:
                self._clear_staging()
        finally:
            os.close(lock)

    def staged(self, name: str) -> Path:
        return self._staging / f"{name}.part"

    def digests(self) -> dict[str, str]:
        return {path.stem: _digest(path) for path in sorted(self._staging.iterdir())}

    def publish(self, manifest: Manifest) -> None:
        self.staged(MANIFEST).write_bytes(
            msgspec.json.format(msgspec.json.encode(manifest)) + b"\n"
        )
        # Checked again, since a long run leaves time for someone to copy real data in.
        for name in sorted(self._own_files(), key=_turn, reverse=True):
            (self._directory / name).unlink()
        for name in (MANIFEST, *sorted(manifest.files, key=_turn)):
            self.staged(name).replace(self._directory / name)

    def _own_files(self) -> list[str]:
        """The files of an earlier run. Refuses a folder with anyone else's tables."""
        earlier = (self._directory / MANIFEST).exists()
        written = Manifest.read(self._directory).files if earlier else {}
        found = [path for path in sorted(self._directory.iterdir()) if _stem(path.name) in _STEMS]
        for path in found:
            if not (path.name in written and path.is_file()) or _digest(path) != written[path.name]:
                raise UserError(
                    f"{path} was not written by the simulator, or has changed since. "
                    "Choose another folder, or move that file away."
                )
        return [path.name for path in found]

    def _clear_staging(self) -> None:
        if self._staging.exists():
            shutil.rmtree(self._staging)


def _stem(name: str) -> str:
    return name.partition(".")[0].lower()


def _turn(name: str) -> int:
    return _STEMS.index(_stem(name))


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxh3_64).hexdigest()
