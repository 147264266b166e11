"""Loading, publishing and switching model versions."""

import dataclasses
import secrets
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from filelock import FileLock
from pyarrow import fs

from freshrank.core.arrays import DAY
from freshrank.core.features import FIELDS
from freshrank.core.model import Model
from freshrank.schemas.errors import UserError
from freshrank.schemas.settings import Settings
from freshrank.stores import checksums
from freshrank.stores.checksums import SUMS
from freshrank.stores.experiments import ExperimentStore
from freshrank.stores.files import storage_errors
from freshrank.stores.home import home_folder
from freshrank.stores.models.codec import read_model, write_model
from freshrank.stores.models.manifest import check_fit, kept_settings, plain
from freshrank.stores.models.promotion import judge
from freshrank.stores.models.rerankers import ready_reranker
from freshrank.stores.versions import (
    MANIFEST,
    PAGE,
    Manifest,
    RefusedVersion,
    Versions,
    version_number,
)

_CACHED_VERSIONS = 3


class Published(NamedTuple):
    version: str
    live: bool
    reason: str  # a clause, to follow "because"


class ModelStore(Versions):
    def load(self, version: str, ranks: bool = False) -> Model:
        """Raises RefusedVersion if any file is damaged, or the settings do not fit.

        A process that `ranks` with it also needs what runs its ranker, and gets that warmed up.
        """
        check_fit(self.manifest(version), self._settings)
        with self._reading(version) as sums, self._checked_folder(version, sums) as folder:
            try:
                model = read_model(folder)
            except (KeyError, TypeError):
                raise RefusedVersion(
                    f"Model version {version} was written by another release. "
                    "Run `freshrank train` again."
                ) from None
        if ranks and model.reranker:
            ready_reranker(model.reranker, version)
        return model

    def publish(
        self, model: Model, settings: Settings, fingerprint: str, report: Any, page: str = ""
    ) -> Published:
        """Names and stores a version. It goes live unless the live one is better on validation."""
        with self._changing():
            number = max(map(version_number, self._folders()), default=0) + 1
            manifest = Manifest(
                version=f"v{number}-{secrets.token_hex(3)}",
                created=datetime.now(UTC).replace(microsecond=0),
                fingerprint=fingerprint,
                predicts_clicks=model.predicts_clicks,
                fields=list(FIELDS),
                settings=kept_settings(settings),
                report=plain(report),
            )
            self._write_version(model, manifest, page)
            live, reason = self._judge(manifest)
            if live:
                self._make_live(manifest.version)
            return Published(manifest.version, live, reason)

    def promote(self, version: str) -> None:
        with self._changing():
            self.load(version)
            self._make_live(version)

    def roll_back(self) -> str:
        """Makes the version that was live before this one live again, and returns it."""
        with self._changing():
            earlier = self.history()[1:]
            if not earlier:
                raise UserError(
                    "No earlier version has been live, so there is nothing to roll back to. "
                    "`freshrank models list` shows what can be promoted."
                )
            self.load(earlier[0])
            self._write_history(earlier)
            return earlier[0]

    def prune(self, keep: int = 5) -> list[str]:
        """Deletes all but the newest `keep`, the live one, its forerunner and those on trial."""
        with self._changing():
            history, experiment = self.history(), ExperimentStore(self._settings).running()
            spared = {*history[:2], *(arm.model for arm in (experiment.arms if experiment else ()))}
            doomed = [name for name in self.versions()[::-1][keep:] if name not in spared]
            if history:
                self._write_history([name for name in history if name not in doomed])
            for name in doomed:
                self._files.delete_file(f"{self._root}/{name}/{SUMS}")
                self._files.delete_dir(f"{self._root}/{name}")
            for name in self._folders():
                if name not in history and not self._exists(name) and self._abandoned(name):
                    self._files.delete_dir(f"{self._root}/{name}")
            return doomed[::-1]

    def _judge(self, new: Manifest) -> tuple[bool, str]:
        try:
            live = self.live_version()
            if live is None:
                return True, "no version was live"
            # With its own interest settings, so that only damage or another release refuses it.
            rival = self.manifest(live)
            interest = msgspec.convert(rival.settings["interest"], type(self._settings.interest))
            ModelStore(msgspec.structs.replace(self._settings, interest=interest)).load(live)
        except RefusedVersion:
            return True, "the live version could not be loaded"
        return judge(new, rival)

    def _write_version(self, model: Model, manifest: Manifest, page: str) -> None:
        name, scratch = manifest.version, home_folder(self._settings.home_path, "work")
        with tempfile.TemporaryDirectory(dir=scratch) as draft:
            folder = Path(draft)
            write_model(dataclasses.replace(model, version=name), folder)
            (folder / MANIFEST).write_bytes(msgspec.json.encode(manifest))
            if page:
                (folder / PAGE).write_bytes(page.encode())
            self._files.create_dir(f"{self._root}/{name}")
            fs.copy_files(draft, f"{self._root}/{name}", fs.LocalFileSystem(), self._files)
            self._replace(f"{name}/{SUMS}", checksums.list_sums(folder))

    def _make_live(self, version: str) -> None:
        try:
            before = self.history()
        except RefusedVersion:
            before = []
        self._write_history([version, *(name for name in before if name != version)])

    @contextmanager
    def _changing(self) -> Iterator[None]:
        lock = home_folder(self._settings.home_path, "locks") / "models.lock"
        with storage_errors(self.place), FileLock(lock):
            yield

    @contextmanager
    def _checked_folder(self, version: str, sums: dict[str, str]) -> Iterator[Path]:
        """The version on local disk. This machine's processes share one copy of a remote one."""
        if isinstance(self._files, fs.LocalFileSystem):
            checksums.check_folder(Path(self._root, version), sums)
            yield Path(self._root, version)
            return
        cache = home_folder(self._settings.home_path, "model-cache")
        with FileLock(cache / ".lock"):
            folder = home_folder(cache, version)
            try:
                checksums.check_folder(folder, sums)
            except ValueError:
                # Unlinked, never overwritten: another process may have these files mapped.
                shutil.rmtree(folder)
                folder.mkdir()
                source = f"{self._root}/{version}"
                fs.copy_files(source, str(folder), self._files, fs.LocalFileSystem())
                checksums.check_folder(folder, sums)
            folder.touch()
            copies = sorted(cache.glob("v*"), key=lambda copy: -copy.stat().st_mtime_ns)
            for copy in copies[_CACHED_VERSIONS:]:
                shutil.rmtree(copy)
            yield folder

    def _abandoned(self, name: str) -> bool:
        """An unfinished version may be another machine's work in progress, so it gets a day."""
        files = self._files.get_file_info(fs.FileSelector(f"{self._root}/{name}"))
        ages = [time.time() - file.mtime_ns / 1e9 for file in files if file.is_file]
        return min(ages, default=0) > DAY
