"""A look into a file whose table is not yet known, through the reader that `train` uses."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice

import pyarrow as pa

from freshrank.offline.onboarding.vocabulary import COLUMN_NAMES
from freshrank.schemas.errors import UserError
from freshrank.schemas.settings import Settings
from freshrank.stores.progress import progress
from freshrank.stores.tables import sources
from freshrank.stores.tables.convert import jobs_of
from freshrank.stores.tables.layouts import LAYOUTS, Layout, plain
from freshrank.stores.tables.rows import RowChecker
from freshrank.stores.tables.values import BadValue, each_distinct, id_text

MOST_NAMES = 200  # a column with more values than this holds no behaviours
_MOST_CHUNKS = 64  # some millions of rows
# It requires nothing, and knows every name, by which the reader finds the header's line.
_ANY_TABLE = Layout(
    "any",
    pa.schema([]),
    (),
    {
        f"{kind}.{ours}": f"{ours} {known} {more.get(ours, '')}"
        for kind, more in COLUMN_NAMES.items()
        for ours, known in LAYOUTS[kind].columns.items()
    },
    (),
)


class Sample:
    """Raises UserError if the file cannot be read at all."""

    def __init__(self, directory: str, name: str, settings: Settings) -> None:
        self.name, self._settings = name, settings
        self._files = sources.files_of(f"{directory}/{name}")
        self.size = sum(file.info.size for file in self._files)
        first = next(self._chunks(_ANY_TABLE, settings), None)
        self.header = [column for column in first.header if column] if first else []
        self._values: dict[str, Counter[str]] = {}

    def values(self, column: str) -> Counter[str]:
        """How often each value stands in the first rows. Empty for lists and records."""
        if column not in self._values:
            self._values[column] = Counter()
            with suppress(UserError, pa.ArrowException):
                self._values[column] = next(self._counts(column), Counter())
        return self._values[column]

    def names(self, column: str) -> tuple[Counter[str], bool]:
        """As `values`, but far into the file, and whether that reached its end."""
        names, chunks = Counter[str](), self._counts(column)
        with progress(f"Looking for behaviours in {self.name}"):
            for counts in islice(chunks, _MOST_CHUNKS):
                names += counts
                if len(names) > MOST_NAMES:
                    break
        return names, next(chunks, None) is None

    def trouble(self, kind: str, settings: Settings) -> str:
        """What `train` would say against the first rows, with these settings."""
        layout = LAYOUTS[kind]
        try:
            for chunk in islice(self._chunks(layout, settings), 1):
                checked = RowChecker(layout, settings).check(chunk, self.name)
                bad = checked.rejections
                if len(bad) > settings.data.max_rejected * (len(bad) + len(checked.rows)):
                    [(reason, _)] = Counter(it.reason for it in bad).most_common(1)
                    first = next(it for it in bad if it.reason == reason)
                    return (
                        f"{len(bad):,} of the first {len(bad) + len(checked.rows):,} rows of "
                        f"{self.name} would be rejected. In line {first.line}, {reason}: "
                        f"{(first.value or first.row)[:80]!r}."
                    )
        except (UserError, pa.ArrowException) as error:
            return str(error)
        return ""

    def _counts(self, column: str) -> Iterator[Counter[str]]:
        layout = replace(_ANY_TABLE, columns={"wanted": plain(column)}, required=(("wanted",),))
        for chunk in self._chunks(layout, self._settings):
            raw = chunk.columns.get("wanted", pa.array([], pa.string()))
            counts = each_distinct(raw, _spelt, pa.string()).values.drop_null().value_counts()
            yield Counter(dict(zip(*(it.to_pylist() for it in counts.flatten()), strict=True)))

    def _chunks(self, layout: Layout, settings: Settings) -> Iterator[sources.Chunk]:
        for file in self._files:
            for job in jobs_of(file, layout, settings, lambda _: None):
                yield job()


def _spelt(text: str) -> str:
    try:
        return id_text(text)
    except BadValue:
        return text
