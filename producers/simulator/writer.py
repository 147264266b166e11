"""One table's file, written a part at a time."""

from pathlib import Path

import pyarrow as pa
from pyarrow import csv, parquet

from freshrank.producers.simulator.parameters import Format

_PLAIN_ROWS = csv.WriteOptions(include_header=False, quoting_style="none", batch_size=8_192)


class TableWriter:
    """`encode` does the slow work and suits any thread; `append` takes its results in order."""

    def __init__(self, path: Path, format: Format) -> None:
        self.rows = 0
        self._format = format
        self._file = pa.OSFile(str(path), "wb")
        self._parquet: parquet.ParquetWriter | None = None

    def encode(self, table: pa.Table) -> tuple[pa.Table, pa.Buffer | None]:
        if self._format == "parquet":
            return table, None
        text = pa.BufferOutputStream()
        csv.write_csv(table, text, _PLAIN_ROWS)
        return table, self._packed(text.getvalue())

    def append(self, table: pa.Table, text: pa.Buffer | None) -> None:
        self.rows += len(table)
        if text is None:
            self._parquet = self._parquet or parquet.ParquetWriter(self._file, table.schema)
            self._parquet.write_table(table)
            return
        if self._file.tell() == 0:
            self._file.write(self._packed(",".join(table.column_names).encode() + b"\n"))
        self._file.write(text)

    def close(self) -> None:
        with self._file:
            if self._parquet:
                self._parquet.close()

    def _packed(self, text: pa.Buffer | bytes) -> pa.Buffer:
        # Gzip members joined end to end are one gzip file, so parts compress side by side.
        return pa.Codec("gzip", 1).compress(text) if self._format == "csv.gz" else text
