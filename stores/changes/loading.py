"""An ads or profiles table as changes. A column that the file lacks is left as it is."""

from collections.abc import Callable, Iterator
from typing import Any

import pyarrow as pa

from freshrank.core.ids import NO_ID
from freshrank.schemas.changes import AdChange, ProfileChange
from freshrank.stores.changes.publishing import Change
from freshrank.stores.tables import Table

_ROWS_AT_ONCE = 50_000


def table_changes(table: Table, advance: Callable[[float], None]) -> Iterator[Change]:
    names = list(table.columns)
    for part in table.scan():
        for rows in part.to_batches(_ROWS_AT_ONCE):
            for values in zip(*(_values(rows, name) for name in names), strict=True):
                fields: Any = dict(zip(names, values, strict=True))
                if table.kind == "ads":
                    yield AdChange(**fields)
                else:
                    yield ProfileChange(fields.pop("user"), fields)
            advance(len(rows))


def _values(rows: pa.RecordBatch, name: str) -> list[Any]:
    values: list[Any] = rows[name].to_pylist()
    if f"{name}_text" not in rows.schema.names:
        return values
    texts = rows[f"{name}_text"].to_pylist()
    return [it or (None if key == NO_ID else key) for key, it in zip(values, texts, strict=True)]
