"""A draft as the text of freshrank.toml."""

import json
import textwrap
from collections.abc import Iterator

from freshrank.offline.onboarding.behaviors import Behaviors
from freshrank.offline.onboarding.columns import TableDraft
from freshrank.offline.onboarding.draft import Draft
from freshrank.stores.tables.layouts import LAYOUTS

_TABLES = {
    "behaviors": "What users did: one row for each view, favour, cart or purchase.",
    "impressions": "What users were shown, and whether they clicked. Click rates come from it.",
    "ads": "What can be recommended: one row for each ad or product.",
    "profiles": "One row for each user. Our eight fields are plain labels, whatever their names.",
}
_SPELLING = {
    "time_zone": ("Europe/Paris", "of times that name no offset; otherwise UTC"),
    "time_format": ("%d/%m/%Y %H:%M:%S", "where day and month can be confused"),
    "encoding": ("cp1252", "otherwise UTF-8"),
    "delimiter": (";", "otherwise told from the header"),
    "decimal": (",", "otherwise told from the values"),
}
_SERVICES = """\
# Without these, commands use the local servers that `freshrank up` starts.
[kafka]
# bootstrap = "kafka-1:9092,kafka-2:9092"

[redis]
# url = "redis://redis:6379"

[serve]
# port = 8080  # otherwise a free one, which `freshrank status` shows

[log]
# format = "json"
"""


def render(draft: Draft) -> str:
    heading = [
        "# Settings for freshrank. Commands read freshrank.toml from the current folder.",
        "# docs/data.md and docs/settings.md describe them all.",
        *(line for todo in draft.todos for line in ("#", *_comment(f"TODO: {todo}"))),
        *(line for check in draft.checks for line in ("#", *_comment(f"CHECK: {check}"))),
    ]
    spelling = ["[data]"] + [
        f"{name} = {_quoted(draft.spelling[name])}"
        if name in draft.spelling
        else f"# {name} = {_quoted(example)}  # {remark}"
        for name, (example, remark) in _SPELLING.items()
    ]
    found = {table.kind: table for table in draft.tables}
    tables = [_table(found[kind]) if kind in found else _absent(kind) for kind in _TABLES]
    parts = (heading, spelling, *tables, _interest(draft.behaviors), [_SERVICES])
    return "\n\n".join("\n".join(part) for part in parts)


def _table(table: TableDraft) -> Iterator[str]:
    yield from _comment(_TABLES[table.kind])
    yield from (f"[data.{table.kind}]", f"file = {_quoted(table.file)}", "")
    yield f"[data.{table.kind}.columns]  # ours = yours"
    for ours in LAYOUTS[table.kind].columns:
        if theirs := table.columns.get(ours):
            examples = [it for it, _ in table.sample.values(theirs).most_common(3) if len(it) < 40]
            # People's ids and traits stay out of a file that is likely to be shared.
            shown = examples and ours != "user" and table.kind != "profiles"
            remark = f"  # {_printable(', '.join(examples))}" if shown else ""
            yield f"{ours} = {_quoted(theirs)}{remark}"
        elif any(ours in group for group in table.lacking):
            yield f'# {ours} = ""  # TODO'
    if table.spare:
        yield from _comment(f"Not used: {', '.join(table.spare)}")
        if free := [ours for ours in LAYOUTS[table.kind].columns if ours not in table.columns]:
            yield from _comment(f"Still free: {', '.join(free)}")


def _absent(kind: str) -> list[str]:
    return [*_comment(f"{_TABLES[kind]} None was found."), f"# [data.{kind}]", '# file = ""']


def _interest(behaviors: Behaviors) -> Iterator[str]:
    yield "# How much interest each behaviour shows. After a change, train again and rebuild."
    yield "[interest.weights]"
    yield from (f"{name} = {weight}" for name, weight in behaviors.weights.items())
    yield from ("", "# Your names for those behaviours, in the files and in live events.")
    yield "[interest.aliases]"
    for name, ours in behaviors.aliases.items():
        yield f"{_quoted(name)} = {_quoted(ours)}  # {behaviors.seen[name]:,} rows"


def _quoted(text: str) -> str:
    """A JSON string is a TOML string too, but for one character."""
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")


def _printable(text: str) -> str:
    return "".join(letter if letter.isprintable() else " " for letter in text)


def _comment(text: str) -> list[str]:
    return [f"# {line}" for line in textwrap.wrap(_printable(text), 98)]
