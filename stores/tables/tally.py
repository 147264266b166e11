"""What a conversion has seen so far: counts, rejected rows and the fingerprint."""

from collections import Counter

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from xxhash import xxh3_128

from freshrank.schemas.errors import UserError
from freshrank.stores.files import locate
from freshrank.stores.tables.rows import Checked, Rejection
from freshrank.stores.tables.values import string_buffers

_FORGIVEN_ROWS = 5  # beyond the allowed share, so that a small file may have a few bad rows
_EARLY_ROWS = 100_000


class Tally:
    def __init__(self, name: str, rejected_uri: str, max_rejected: float) -> None:
        self.name, self.rejected_uri, self._max_rejected = name, rejected_uri, max_rejected
        self.rows = self.rejected = 0
        self.header: dict[str, str | None] = {}
        self.in_time_order = True
        self._last_time = 0
        self._reasons: Counter[str] = Counter()
        self._examples: dict[str, Rejection] = {}
        self._file: pa.NativeFile | None = None

    def add(self, checked: Checked) -> None:
        self.rows += len(checked.rows)
        self.rejected += len(checked.rejections)
        self.header |= checked.header
        if self.in_time_order and "time" in checked.rows.column_names and len(checked.rows):
            times = checked.rows["time"].to_numpy()
            self.in_time_order = bool((np.diff(times, prepend=self._last_time) >= 0).all())
            self._last_time = times[-1]
        for rejection in checked.rejections:
            self._reasons[rejection.reason] += 1
            self._examples.setdefault(rejection.reason, rejection)
        if checked.rejections:
            if self._file is None:
                filesystem, path = locate(self.rejected_uri)
                self._file = filesystem.open_output_stream(path)
            self._file.write(msgspec.json.Encoder().encode_lines(checked.rejections))
        if self.rejected > _EARLY_ROWS:
            self.stop_if_misread(finished=False)

    def close(self) -> None:
        if self._file is not None:
            self._file.close()

    def stop_if_misread(self, finished: bool) -> None:
        read = self.rows + self.rejected
        most = self.rejected > max(0.5, self._max_rejected) * read
        forgiven = _FORGIVEN_ROWS if self._max_rejected else 0
        too_many = self.rejected > self._max_rejected * read + forgiven
        if most or (finished and too_many):
            raise UserError(
                f"{self.name} is probably misread: {self.rejected:,} of {read:,} rows failed.\n  "
                + "\n  ".join(self.rejection_notes())
                + "\nMend the file or the settings, or raise data.max_rejected to skip them."
            )

    def rejection_notes(self) -> list[str]:
        notes = []
        for reason, count in self._reasons.most_common(5):
            first = self._examples[reason]
            shown = (first.value or first.row)[:80]
            notes.append(
                f"{count:,} rejected: {reason}, first at {first.file}:{first.line}: {shown!r}"
            )
        return [*notes, f"The rejected rows are in {self.rejected_uri}"] if notes else []


class Fingerprint:
    """A hash of rows in order, whatever pieces they come in."""

    def __init__(self, schema: pa.Schema) -> None:
        names = [n for n in schema.names if not n.endswith("_text") and n != "true_ctr"]
        self._hashes = {name: xxh3_128() for name in names}

    def add(self, rows: pa.Table) -> None:
        for name, state in self._hashes.items():
            for column in rows[name].chunks:
                if pa.types.is_string(column.type):
                    ended = pc.binary_join_element_wise(column.fill_null(""), "", "\0")
                    offsets, data = string_buffers(ended)
                    state.update(data[offsets[0] : offsets[-1]].data)
                else:
                    state.update(column.to_numpy(zero_copy_only=False).data)

    def hex(self) -> str:
        return xxh3_128(b"".join(state.digest() for state in self._hashes.values())).hexdigest()
