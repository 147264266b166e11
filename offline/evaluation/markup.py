"""The parts of a report page. Every text that comes in is escaped here."""

from html import escape
from importlib.resources import files
from typing import Any

from freshrank.offline.evaluation.wording import (
    SIMULATED,
    Row,
    columns,
    figure,
    is_estimate,
    label,
    moment,
)


def page(title: str, subtitle: str, simulated: bool, body: str) -> str:
    style = files("freshrank.offline.evaluation").joinpath("report.css").read_text("utf-8")
    notice = f'<p class="notice">{SIMULATED}</p>' if simulated else ""
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        '<meta http-equiv="Content-Security-Policy" '
        "content=\"default-src 'none'; style-src 'unsafe-inline'\">"
        f"<title>freshrank: {escape(title)}</title><style>{style}</style></head><body>"
        f'<p class="brand">freshrank</p><h1>{escape(title)}</h1><p>{escape(subtitle)}</p>'
        f"{notice}{body}</body></html>\n"
    )


def section(title: str, explanation: str, body: str) -> str:
    return f"<h2>{escape(title)}</h2><p>{escape(explanation)}</p>{body}" if body else ""


def side_by_side(*figures: str) -> str:
    return f'<div class="row">{"".join(figures)}</div>' if any(figures) else ""


def facts(values: Row) -> str:
    cards = "".join(
        f"<div><dt>{escape(label(name))}</dt><dd>{escape(_figure(name, value)[0])}</dd></div>"
        for name, value in values.items()
        if value is not None
    )
    return f'<dl class="facts">{cards}</dl>' if cards else ""


def table(title: str, rows: list[Row], ours: str | None = None) -> str:
    """The row whose `method` is `ours` stands out."""
    if not rows:
        return ""
    names = columns(rows)
    lines = ["".join(f"<th>{escape(label(name))}</th>" for name in names)]
    lines += ["".join(_cell(name, row.get(name)) for name in names) for row in rows]
    marked = [False, *(ours is not None and row.get("method") == ours for row in rows)]
    body = "".join(
        f"""<tr{' class="ours"' * mark}>{line}</tr>"""
        for line, mark in zip(lines, marked, strict=True)
    )
    caption = f"<figcaption>{escape(title)}</figcaption>"
    return f'<figure class="table">{caption}<table>{body}</table></figure>'


def _figure(name: str, value: Any) -> tuple[str, str]:
    is_time = name.rpartition(" ")[2] in ("start", "end", "until") and isinstance(value, int)
    return figure(moment(value) if is_time else value)


def _cell(name: str, value: Any) -> str:
    text, interval = _figure(name, value)
    return f"<td>{escape(text)}<small>{interval}</small></td>"


def _is_single(value: Any) -> bool:
    if isinstance(value, list):
        return not any(isinstance(each, dict | list) for each in value)
    return is_estimate(value) or not isinstance(value, dict)


def _is_row(value: Any) -> bool:
    return isinstance(value, dict) and all(map(_is_single, value.values()))


def outline(title: str, value: Any) -> str:
    """Tables of whatever a report holds, so that a new entry shows without a change here."""
    if isinstance(value, list):
        return table(title, [row for row in value if _is_row(row)])
    alike = all(_is_row(row) and not is_estimate(row) for row in value.values())
    if alike and len({tuple(row) for row in value.values()}) == 1:
        return table(title, [{"": label(name), **row} for name, row in value.items()])
    singles = {name: each for name, each in value.items() if _is_single(each) and each != []}
    nested = (
        outline(f"{title}: {label(name)}", each)
        for name, each in value.items()
        if not _is_single(each)
    )
    return table(title, [singles] if singles else []) + "".join(nested)
