"""The archive's folder, which several writers may change with no lock and no atomic rename.

A writer first leaves a claim, numbered above all that it sees, and then reads the latest manifest.
Its files and its manifest bear the claim's name, and the manifest with the highest name counts.
Each manifest is whole and right by itself, so it does not matter whose that is. If a writer sees no
higher claim once its manifest is written, every later writer starts from that manifest or a newer
one. Only then does it delete files.
"""

import os
import re
import secrets
from contextlib import suppress

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import fs

from freshrank.schemas.archive import FORMAT, LOGS, Manifest, Part
from freshrank.schemas.errors import UserError
from freshrank.stores.files import absolute, locate, read_file, replace_file, without_login

TABLES = (*LOGS, "ads", "profiles", "names")
_MANIFESTS = "_manifests"
_CLAIM = re.compile(r"(\d{10})-[0-9a-f]{8}")
_GROUP_ROWS = 1 << 18


class Archive:
    def __init__(self, uri: str) -> None:
        self.uri = absolute(uri)
        self.place = without_login(self.uri)
        self._files, self._root = locate(self.uri)

    def __reduce__(self) -> tuple[type["Archive"], tuple[str]]:
        return Archive, (self.uri,)

    def is_begun(self) -> bool:
        return bool(self._names(_MANIFESTS))

    def latest(self) -> Manifest | None:
        while names := self._manifests():
            try:
                content = msgspec.json.decode(read_file(self._files, self._path(names[-1])))
                if content["v"] != FORMAT:
                    raise UserError(f"Another release of freshrank wrote {self.place}. Use that.")
                return msgspec.convert(content, Manifest)
            except FileNotFoundError:
                if self._manifests() == names:
                    raise
            except (msgspec.DecodeError, KeyError, TypeError) as error:
                raise UserError(
                    f"{self.place}/{names[-1]} is damaged ({error}). Restore the archive from a "
                    "copy, or move it away to start anew from what Kafka has."
                ) from None
        return None

    def claim(self) -> str:
        if isinstance(self._files, fs.LocalFileSystem):
            os.makedirs(self._root, mode=0o700, exist_ok=True)  # noqa: PTH103
        if not (names := self._names(_MANIFESTS)):
            self._files.create_dir(self._path(_MANIFESTS))
        number = max((int(_claim_of(name)[:10]) for name in names), default=0) + 1
        claim = f"{number:010}-{secrets.token_hex(4)}"
        self._files.open_output_stream(self._path(f"{_MANIFESTS}/{claim}.claim")).close()
        return claim

    def is_outranked(self, claim: str) -> bool:
        return any(_claim_of(name) > claim for name in self._names(_MANIFESTS))

    def write(self, claim: str, table: str, rows: pa.Table) -> Part:
        """A new file, which counts only once a manifest names it."""
        name = f"{table}/{claim}-{secrets.token_hex(4)}.parquet"
        self._files.create_dir(self._path(table))
        steady = {"time", "offset", "line"} & set(rows.column_names)
        pq.write_table(
            rows,
            self._path(name),
            filesystem=self._files,
            compression="zstd",
            row_group_size=_GROUP_ROWS,
            use_dictionary=[column for column in rows.column_names if column not in steady],
            column_encoding=dict.fromkeys(steady, "DELTA_BINARY_PACKED"),
        )
        self._flush(name, table)
        return Part(name, len(rows), self._files.get_file_info(self._path(name)).size)

    def read(self, part: Part, columns: list[str] | None = None) -> pa.Table:
        with pq.ParquetFile(self._path(part.name), filesystem=self._files) as file:
            return file.read(columns, use_threads=False)

    def has(self, part: Part) -> bool:
        return bool(self._files.get_file_info(self._path(part.name)).is_file)

    def commit(self, claim: str, manifest: Manifest) -> bool:
        """False if a later writer has begun: then its work may take the place of this."""
        name = f"{_MANIFESTS}/{claim}.json"
        replace_file(self._files, self._path(name), msgspec.json.encode(manifest))
        self._flush(name, _MANIFESTS)
        if self.is_outranked(claim):
            return False
        # The manifest before stays, for a reader who is listing the folder at this moment.
        earlier = [other for other in self._manifests() if other < name]
        needed = {name, *earlier[-1:], *manifest.replaced, *(it.name for it in manifest.parts)}
        for folder in (*TABLES, _MANIFESTS):
            for file in self._names(folder):
                if file not in needed and _claim_of(file) <= claim:
                    with suppress(FileNotFoundError):
                        self._files.delete_file(self._path(file))
        return True

    def _manifests(self) -> list[str]:
        return [name for name in self._names(_MANIFESTS) if name.endswith(".json")]

    def _names(self, folder: str) -> list[str]:
        """Only the files that a writer of ours has named."""
        with suppress(NotADirectoryError):
            found = self._files.get_file_info(fs.FileSelector(self._path(folder), True))
            return sorted(f"{folder}/{it.base_name}" for it in found if _CLAIM.match(it.base_name))
        return []

    def _flush(self, *names: str) -> None:
        """Files are deleted on the strength of newer ones, which must outlast a power cut."""
        for name in names if isinstance(self._files, fs.LocalFileSystem) else ():
            descriptor = os.open(self._path(name), os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)

    def _path(self, name: str) -> str:
        return f"{self._root}/{name}"


def _claim_of(name: str) -> str:
    return name.partition("/")[2][:19]
