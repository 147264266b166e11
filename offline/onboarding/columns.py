"""Which of a file's columns is which of ours: by name, and failing that by what it holds."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from freshrank.offline.onboarding.behaviors import meaning
from freshrank.offline.onboarding.sample import MOST_NAMES, Sample
from freshrank.offline.onboarding.vocabulary import COLUMN_NAMES
from freshrank.schemas.tables import PROFILE_FIELDS
from freshrank.stores.tables.layouts import LAYOUTS

_MOMENT = re.compile(r"1\d{9}(\d{3}){0,3}(\.\d+)?$|\d{4}[-/]\d\d?[-/]\d|\d\d?[-/.]\d\d?[-/.]\d{4}")
_MOST_LABELS = 100
_VALUES_TRIED = 500


@dataclass
class TableDraft:
    kind: str
    sample: Sample
    columns: dict[str, str]  # our name: the file's
    guessed: list[str] = field(default_factory=list)  # ours that only their values spoke for

    @property
    def file(self) -> str:
        return self.sample.name

    @property
    def spare(self) -> list[str]:
        return [name for name in self.sample.header if name not in self.columns.values()]

    @property
    def lacking(self) -> list[tuple[str, ...]]:
        return LAYOUTS[self.kind].lacking(dict.fromkeys(self.columns, 0), {})

    def guess(self, ours: str, share: Callable[[str], float], least: float) -> None:
        """Takes the spare column whose `share` reaches `least`, if there is just one."""
        if len(fits := [name for name in self.spare if share(name) >= least]) == 1:
            self.columns[ours] = fits[0]
            self.guessed.append(ours)

    def share(self, column: str, test: Callable[[str], object]) -> float:
        """Of the rows with the column's commonest values, the share that passes."""
        common = self.sample.values(column).most_common(_VALUES_TRIED)
        return sum(n for value, n in common if test(value)) / max(1, sum(n for _, n in common))


def match_columns(kind: str, sample: Sample) -> TableDraft:
    layout, header = LAYOUTS[kind], sample.header
    columns = {ours: header[at] for ours, at in layout.match(header, {}).items()}
    wider = replace(layout, columns=COLUMN_NAMES[kind])
    table = TableDraft(
        kind, sample, {o: header[at] for o, at in wider.match(header, columns).items()}
    )
    table.columns |= columns
    if kind in ("behaviors", "impressions") and "time" not in table.columns:
        table.guess("time", lambda name: table.share(name, _MOMENT.match), 0.9)
    if kind == "behaviors" and "behavior" not in table.columns:

        def behaves(name: str) -> float:
            return len(sample.values(name)) <= MOST_NAMES and table.share(name, meaning)

        table.guess("behavior", behaves, 0.5)
    return table


def join_ids(key: str, log: TableDraft, listing: TableDraft) -> str:
    """Finds the `user` or `ad` column that either side lacks, by the ids that they share.

    Gives a doubt if the two columns that are left in the end share none.
    """

    def overlap(used: str, listed: str) -> float:
        ids = listing.sample.values(listed)
        # A column of few values, such as a quantity, would match small ids by chance.
        varied = 2 * len(ids) > ids.total() and len(log.sample.values(used)) > min(20, len(ids) / 2)
        return varied and log.share(used, ids.__contains__)

    if key not in log.columns and key in listing.columns:
        log.guess(key, lambda name: overlap(name, listing.columns[key]), 0.5)
    if not (used := log.columns.get(key)):
        return ""

    def joined() -> float:
        ids = listing.sample.values(listing.columns[key]) if key in listing.columns else {}
        return log.share(used, ids.__contains__)

    if not joined():
        listing.guess(key, lambda name: overlap(used, name), 0.5)
    if key not in listing.columns or joined():
        return ""
    return (
        f"The first rows of {log.file} (`{used}`) and {listing.file} (`{listing.columns[key]}`) "
        "share no id. `freshrank profile` shows how well the whole files join."
    )


def fill_profile(table: TableDraft) -> None:
    """Any column of a few labels is worth a free profile field."""
    free = [name for name in PROFILE_FIELDS if name not in table.columns]
    # These two have names that would mislead a reader, so they go last.
    free.sort(key=lambda name: name in ("final_gender_code", "age_level"))
    counted = ((name, table.sample.values(name)) for name in table.spare)
    labels = [name for name, it in counted if 1 < len(it) <= min(_MOST_LABELS, it.total() / 2)]
    table.columns |= dict(zip(free, labels, strict=False))
