"""A table's rows in time order, with ties in file order, however large the table is."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from msgspec import structs

from freshrank.schemas.settings import Settings
from freshrank.stores.files import locate
from freshrank.stores.progress import progress
from freshrank.stores.tables import Table
from freshrank.stores.tables.layouts import LAYOUTS
from freshrank.stores.tables.store import discard, even_pieces, kept, write_parts
from freshrank.stores.tables.threads import one_ahead

RUN_ROWS = 1 << 21  # sorted at a time
GROUP_ROWS = 1 << 14  # read from each run at a time


def in_time_order(table: Table, settings: Settings, reader: str) -> Iterator[pa.Table]:
    """Does the slow part, sorting runs onto disk, before it returns.

    The runs stay until the `reader` has had every row, so that it can resume without sorting.
    """
    if table.in_time_order:
        return table.scan()
    if table.rows <= RUN_ROWS:
        return iter([_sorted(table.read())])
    name = ["runs", table.source, reader]
    runs = kept(settings, name, table.uri, partial(_sort_runs, table))

    def merged() -> Iterator[pa.Table]:
        # With hundreds of runs, a piece takes so long that the sender would run dry meanwhile.
        yield from one_ahead(_merge([_Run(uri) for uri in runs.part_uris()]))
        discard(settings, name)

    return merged()


def _sorted(rows: pa.Table) -> pa.Table:
    times = rows["time"].to_numpy().astype(np.uint64)
    # The row's number under its time makes NumPy's fastest sort a stable one.
    ranks = np.sort(times << np.uint64(30) | np.arange(len(rows), dtype=np.uint64))
    order = ranks & np.uint64((1 << 30) - 1)
    # With integer ids the text columns are empty, and would take half the time.
    columns = [
        pa.nulls(len(it), it.type) if it.null_count == len(it) else it.take(order)
        for it in rows.columns
    ]
    return pa.table(columns, schema=rows.schema)


def _sort_runs(table: Table, folder: str) -> Table:
    uri, schema = f"{folder}/parts", LAYOUTS[table.kind].schema
    with progress("Sorting by time", table.rows) as advance:

        def runs() -> Iterator[pa.Table]:
            for rows in even_pieces(table.scan(), schema, RUN_ROWS):
                yield _sorted(rows)
                advance(len(rows))

        parts = write_parts(uri, schema, runs(), GROUP_ROWS)
    return structs.replace(table, uri=uri, parts=parts)


class _Run:
    """The next rows of a sorted file. It keeps no file open, since there may be hundreds."""

    def __init__(self, uri: str) -> None:
        self._filesystem, self._path = locate(uri)
        self._metadata = pq.read_metadata(self._path, filesystem=self._filesystem)
        self._groups = iter(range(self._metadata.num_row_groups))
        self._rows = self._metadata.schema.to_arrow_schema().empty_table()
        self.times = np.empty(0, np.int64)
        self._top_up()

    def take_through(self, time: int) -> pa.Table:
        count = int(self.times.searchsorted(time, "right"))
        taken, self._rows, self.times = self._rows[:count], self._rows[count:], self.times[count:]
        self._top_up()
        return taken

    def _top_up(self) -> None:
        if len(self.times) <= GROUP_ROWS // 2 and (group := next(self._groups, None)) is not None:
            with self._filesystem.open_input_file(self._path) as file:
                more = pq.ParquetFile(file, metadata=self._metadata).read_row_group(group)
            self._rows = pa.concat_tables([self._rows, more])
            self.times = self._rows["time"].to_numpy()


def _merge(runs: list[_Run]) -> Iterator[pa.Table]:
    while runs := [run for run in runs if len(run.times)]:
        # The run that ends first may hold more rows of its last second, and those go before
        # the same second's rows in later runs.
        last, first = min((int(run.times[-1]), number) for number, run in enumerate(runs))
        limits = [(run, last - (number > first)) for number, run in enumerate(runs)]
        taken = [run.take_through(limit) for run, limit in limits if run.times[0] <= limit]
        yield _sorted(pa.concat_tables(taken))
