"""Settles which file is which table, and lists what is left to the user."""

from dataclasses import dataclass, field

from msgspec import structs
from pyarrow import fs

from freshrank.offline.onboarding.behaviors import Behaviors, map_behaviors
from freshrank.offline.onboarding.columns import TableDraft, fill_profile, join_ids, match_columns
from freshrank.offline.onboarding.sample import MOST_NAMES, Sample
from freshrank.offline.onboarding.vocabulary import FILE_WORDS
from freshrank.schemas.errors import UserError
from freshrank.schemas.settings import Settings
from freshrank.schemas.settings.data import DataSettings, Spelling, TableSettings
from freshrank.schemas.settings.live import InterestSettings
from freshrank.stores.files import absolute, locate, storage_errors
from freshrank.stores.tables import sources
from freshrank.stores.tables.layouts import LAYOUTS, NAMES, plain

_LOGS = ("behaviors", "impressions")
_NO_TABLES = ("readme", "license", "licence", "simulation", "truectr")


@dataclass
class Draft:
    spelling: dict[str, str]  # what the user has said already, such as the encoding
    tables: list[TableDraft] = field(default_factory=list)
    behaviors: Behaviors = field(default_factory=Behaviors)
    checks: list[str] = field(default_factory=list)  # guesses with which `train` works
    todos: list[str] = field(default_factory=list)  # `train` fails until these are settled


def draft_settings(directory: str, settings: Settings) -> Draft:
    given = {name: getattr(settings.data, name) for name in Spelling.__struct_fields__}
    draft = Draft({name: value for name, value in given.items() if value})
    blank = structs.replace(settings, data=DataSettings(**given))
    with storage_errors(directory):
        samples = _samples(absolute(directory), blank, draft)
        tables = _choose(samples)
        for key, kind in (("ad", "ads"), ("user", "profiles")):
            for log in (tables[it] for it in _LOGS if it in tables and kind in tables):
                draft.checks += filter(None, [join_ids(key, log, tables[kind])])
        logs = [tables[kind] for kind in _LOGS if kind in tables]
        # A file that half looks like a log would only stand in the way of one that is.
        for log in logs if any(not it.lacking for it in logs) else ():
            if log.lacking and not _named(log):
                del tables[log.kind]
        if "profiles" in tables:
            fill_profile(tables["profiles"])
        if "behaviors" in tables and "behavior" in tables["behaviors"].columns:
            _read_behaviors(tables["behaviors"], draft)
        draft.tables = [tables[kind] for kind in FILE_WORDS if kind in tables]
        for table in draft.tables:
            _review(table, draft, blank)
    if unused := [it.name for it in samples if all(it is not t.sample for t in draft.tables)]:
        draft.checks.append(f"Not used: {', '.join(unused)}. Each table takes one file or folder.")
    if not tables.keys() & _LOGS:
        draft.todos.append(
            "No file looks like a log, with a user, a time, a behaviour and an item. Name yours in "
            "data.behaviors.file, and if it has no header, its columns in data.behaviors.header."
        )
    return draft


def _samples(directory: str, settings: Settings, draft: Draft) -> list[Sample]:
    filesystem, path = locate(directory)
    if filesystem.get_file_info(path).type != fs.FileType.Directory:
        raise UserError(f"{directory} is not a folder. Give the folder that holds the tables.")
    samples, refusals = [], []
    for name in sorted(it.base_name for it in filesystem.get_file_info(fs.FileSelector(path))):
        own = plain(name.partition(".")[0]) in _NO_TABLES or sources.is_named(name, NAMES)
        if own or name.startswith((".", "_")):
            continue
        try:
            files = sources.files_of(f"{directory}/{name}")
            if files and all(file.suffix in sources.FORMATS for file in files):
                samples.append(Sample(directory, name, settings))
        except UserError as error:
            refusals.append(str(error))
    if not samples:
        raise UserError(
            " ".join(refusals) or f"{directory} has no CSV, JSON Lines or Parquet file."
        )
    draft.checks += refusals
    return samples


def _choose(samples: list[Sample]) -> dict[str, TableDraft]:
    """Each file is one table at most, and the likeliest pairs are settled first."""
    drafts = [match_columns(kind, sample) for sample in samples for kind in FILE_WORDS]
    chosen: dict[str, TableDraft] = {}
    for table in sorted(filter(_is_plausible, drafts), key=_merit, reverse=True):
        if all(table.sample is not other.sample for other in chosen.values()):
            chosen.setdefault(table.kind, table)
    return chosen


def _named(table: TableDraft) -> int:
    if sources.is_named(table.file, LAYOUTS[table.kind]):
        return 2
    return any(word in plain(table.file) for word in FILE_WORDS[table.kind].split())


def _is_plausible(table: TableDraft) -> bool:
    if not table.sample.header or _named(table) == 2:
        return bool(table.sample.header)
    if table.kind in _LOGS:
        telling = "behavior" if table.kind == "behaviors" else "clicked"
        return bool(_named(table) or telling in table.columns or len(table.lacking) < 2)
    # A listing has each id about once, which tells it from orders or reviews.
    key = table.columns.get(LAYOUTS[table.kind].unique or "")
    if not key:
        return bool(_named(table))
    ids, logged = table.sample.values(key), match_columns("behaviors", table.sample).columns
    return 2 * len(ids) > ids.total() and not logged.keys() >= {"user", "ad"}


def _merit(table: TableDraft) -> tuple[object, ...]:
    whole_log = table.kind in _LOGS and not table.lacking
    return _named(table) == 2, whole_log, _named(table), len(table.columns), table.sample.size


def _read_behaviors(log: TableDraft, draft: Draft) -> None:
    try:
        names, is_whole = log.sample.names(log.columns["behavior"])
    except UserError as error:
        draft.todos.append(str(error))
        return
    if len(names) > MOST_NAMES:
        del log.columns["behavior"]
        return
    draft.behaviors = map_behaviors(names)
    draft.checks += draft.behaviors.doubts
    if not is_whole:
        draft.checks.append(
            f"The behaviours are those of the first {names.total():,} rows of {log.file}. "
            "Add any later ones to [interest.aliases]."
        )


def _review(table: TableDraft, draft: Draft, blank: Settings) -> None:
    draft.checks += [
        f"In {table.file}, `{table.columns[ours]}` is taken for `{ours}`, going by its values."
        for ours in table.guessed
        if ours in table.columns
    ]
    draft.todos += [
        f"{table.file} has no column that looks like `{'` or `'.join(group)}`. "
        f"Name it in [data.{table.kind}.columns]."
        for group in table.lacking
    ]
    if not table.lacking:
        data = structs.replace(blank.data, **{table.kind: TableSettings(columns=table.columns)})
        interest = InterestSettings(
            weights=draft.behaviors.weights, aliases=draft.behaviors.aliases
        )
        drafted = structs.replace(blank, data=data, interest=interest)
        if (trouble := table.sample.trouble(table.kind, drafted)) and trouble not in draft.todos:
            draft.todos.append(trouble)
