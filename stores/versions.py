"""The versions under `models.dir`, and which is live. Asking loads none of the model's code."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import Any, Literal

import msgspec
from msgspec import Struct
from pyarrow import fs

from freshrank.schemas.errors import UserError
from freshrank.schemas.settings import Settings
from freshrank.stores import checksums
from freshrank.stores.checksums import SUMS
from freshrank.stores.files import locate, read_file, replace_file, storage_errors, without_login

FORMAT = 1
MANIFEST, PAGE, _LIVE = "manifest.json", "report.html", "live.json"
_NAME = re.compile(r"v(\d+)-[0-9a-f]{6}")


class RefusedVersion(UserError):
    """A version is damaged, or does not fit this release or these settings."""


class Manifest(Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    version: str
    created: datetime
    fingerprint: str  # of the training data
    predicts_clicks: bool
    fields: list[str]
    settings: dict[str, Any]
    report: dict[str, Any]


class _Live(Struct):
    format: Literal[1]
    history: list[str]  # the live version, then those that rolling back would reach


class Versions:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._files, self._root = locate(settings.models_uri)
        self.place = without_login(settings.models_uri)

    def versions(self) -> list[str]:
        """Every complete version, oldest first."""
        with storage_errors(self.place):
            return [name for name in self._folders() if self._exists(name)]

    def history(self) -> list[str]:
        """The live version, then those that were live before it, latest first."""
        with storage_errors(self.place):
            try:
                return msgspec.json.decode(self._read(_LIVE), type=_Live).history
            except FileNotFoundError:
                return []
            except msgspec.DecodeError as error:
                raise RefusedVersion(
                    f"{self.place}/{_LIVE} is damaged: {error}. "
                    "Run `freshrank models promote VERSION` to write it anew."
                ) from None

    def live_version(self) -> str | None:
        return next(iter(self.history()), None)

    def manifest(self, version: str) -> Manifest:
        with self._reading(version) as sums:
            return _decode_manifest(version, self._checked(version, MANIFEST, sums))

    def report_page(self, version: str) -> str | None:
        """The training report as self-contained HTML, if the version was published with one."""
        with self._reading(version) as sums:
            return self._checked(version, PAGE, sums).decode() if PAGE in sums else None

    def _write_history(self, history: list[str]) -> None:
        self._replace(_LIVE, msgspec.json.encode(_Live(1, history)))

    @contextmanager
    def _reading(self, version: str) -> Iterator[dict[str, str]]:
        """Yields a version's checksums, and turns any sign of damage into a refusal."""
        with storage_errors(self.place):
            if not (_NAME.fullmatch(version) and self._exists(version)):
                raise RefusedVersion(
                    f"There is no model version {version!r} in {self.place}. "
                    "`freshrank models list` shows them."
                )
            try:
                yield checksums.parse_sums(self._read(f"{version}/{SUMS}"))
            except (ValueError, FileNotFoundError) as error:
                raise RefusedVersion(
                    f"Model version {version} is damaged: {error}. Restore it from a backup, "
                    "promote another version, or run `freshrank train`."
                ) from None

    def _checked(self, version: str, name: str, sums: dict[str, str]) -> bytes:
        content = self._read(f"{version}/{name}")
        checksums.check_content(name, content, sums)
        return content

    def _folders(self) -> list[str]:
        entries = self._files.get_file_info(fs.FileSelector(self._root, allow_not_found=True))
        names = (entry.base_name for entry in entries)
        return sorted(filter(_NAME.fullmatch, names), key=version_number)

    def _exists(self, version: str) -> bool:
        return bool(self._files.get_file_info(f"{self._root}/{version}/{SUMS}").is_file)

    def _read(self, name: str) -> bytes:
        return read_file(self._files, f"{self._root}/{name}")

    def _replace(self, name: str, content: bytes) -> None:
        replace_file(self._files, f"{self._root}/{name}", content)


def version_number(version: str) -> int:
    return int(version[1:].partition("-")[0])


def _decode_manifest(version: str, content: bytes) -> Manifest:
    fields = msgspec.json.decode(content, type=dict[str, Any])
    if fields.get("format") != FORMAT:
        raise RefusedVersion(
            f"Model version {version} has format {fields.get('format')}, and this release reads "
            f"format {FORMAT}. Run `freshrank train` again."
        )
    return msgspec.convert(fields, Manifest)
