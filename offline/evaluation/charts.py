"""Line and bar charts as inline markup, styled by report.css."""

import math
from collections.abc import Mapping, Sequence
from html import escape

Series = Mapping[str, Sequence[Sequence[float]]]
_WIDTH, _HEIGHT, _LEFT, _RIGHT, _TOP, _BOTTOM = 440, 330, 62, 16, 12, 46
_ROW, _NAMES = 26, 100  # of an interval chart: a row's height, and the room for its name
_COLOURS = 5
_MARKED_POINTS = 25  # a line with no more points than this shows each one


def _ticks(values: Sequence[float]) -> list[float]:
    """Round numbers that span the values."""
    low, high = min(values), max(values)
    if high - low < 1e-9:
        low, high = low - 0.01, high + 0.01
    unit = 10 ** math.floor(math.log10((high - low) / 5))
    step = next(unit * times for times in (1, 2, 5, 10) if (high - low) / (unit * times) < 6.5)
    first, last = math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9)
    return [round(step * count, 12) for count in range(first, last + 1)]


def _figure(title: str, height: int, parts: list[str], below: str = "") -> str:
    return (
        f"<figure><figcaption>{escape(title)}</figcaption>"
        f'<svg viewBox="0 0 {_WIDTH} {height}" role="img" aria-label="{escape(title)}">'
        f"{''.join(parts)}</svg>{below}</figure>"
    )


def line_chart(title: str, x_name: str, y_name: str, series: Series, diagonal: bool = False) -> str:
    """With `diagonal`, both axes have one scale, and a dashed line shows where they are equal."""
    xs, ys = ([point[i] for points in series.values() for point in points] for i in (0, 1))
    if not xs:
        return ""
    x_ticks, y_ticks = (_ticks(xs + ys),) * 2 if diagonal else (_ticks(xs), _ticks(ys))
    right, bottom = _WIDTH - _RIGHT, _HEIGHT - _BOTTOM

    def across(x: float) -> str:
        return f"{_LEFT + (right - _LEFT) * (x - x_ticks[0]) / (x_ticks[-1] - x_ticks[0]):.1f}"

    def down(y: float) -> str:
        return f"{bottom - (bottom - _TOP) * (y - y_ticks[0]) / (y_ticks[-1] - y_ticks[0]):.1f}"

    parts = [
        f'<path class="grid" d="M{across(x)} {_TOP}V{bottom}"/>'
        f'<text x="{across(x)}" y="{bottom + 18}">{x:g}</text>'
        for x in x_ticks
    ]
    parts += [
        f'<path class="grid" d="M{_LEFT} {down(y)}H{right}"/>'
        f'<text class="end" x="{_LEFT - 8}" y="{down(y)}" dy="4">{y:g}</text>'
        for y in y_ticks
    ]
    parts.append(
        f'<text x="{(_LEFT + right) // 2}" y="{_HEIGHT - 6}">{escape(x_name)}</text>'
        f'<text transform="translate(12 {bottom // 2}) rotate(-90)">{escape(y_name)}</text>'
    )
    if diagonal:
        parts.append(f'<path class="chance" d="M{_LEFT} {bottom}L{right} {_TOP}"/>')
    legend = ""
    # Backwards, so that the first series lies on top.
    for number, (name, points) in reversed(list(enumerate(series.items()))):
        colour = f"series-{number % _COLOURS}"
        path = " ".join(f"{across(x)},{down(y)}" for x, y in points)
        marks = points if len(points) <= _MARKED_POINTS else ()
        dots = "".join(f'<circle cx="{across(x)}" cy="{down(y)}" r="2.6"/>' for x, y in marks)
        parts.append(f'<g class="{colour}"><polyline points="{path}"/>{dots}</g>')
        legend = f'<li><i class="{colour}"></i>{escape(name)}</li>{legend}'
    return _figure(title, _HEIGHT, parts, f'<ul class="legend">{legend}</ul>')


def interval_chart(title: str, estimates: Mapping[str, Mapping[str, float | None]]) -> str:
    """A dot for each value, on a line that spans its interval."""
    known = {
        name: [value if (end := each[part]) is None else end for part in ("low", "value", "high")]
        for name, each in estimates.items()
        if (value := each["value"]) is not None
    }
    if not known:
        return ""
    ticks = _ticks([end for ends in known.values() for end in ends])
    bottom, room = _TOP + _ROW * len(known), _WIDTH - 2 * _RIGHT - _NAMES

    def across(x: float) -> str:
        return f"{_NAMES + room * (x - ticks[0]) / (ticks[-1] - ticks[0]):.1f}"

    parts = [
        f'<path class="{"grid" if x else "chance"}" d="M{across(x)} {_TOP}V{bottom}"/>'
        f'<text x="{across(x)}" y="{bottom + 18}">{x:g}</text>'
        for x in ticks
    ]
    for number, (name, (low, middle, high)) in enumerate(known.items()):
        y = _TOP + _ROW * number + _ROW // 2
        parts.append(
            f'<text class="end" x="{_NAMES - 10}" y="{y}" dy="4">{escape(name)}</text>'
            f'<g class="series-0"><polyline points="{across(low)},{y} {across(high)},{y}"/>'
            f'<circle cx="{across(middle)}" cy="{y}" r="4"/></g>'
        )
    return _figure(title, bottom + 26, parts)


def bar_chart(title: str, bars: Sequence[tuple[str, float]], style: str = ".3f") -> str:
    """A bar's length is the size of its value, and its colour the sign."""
    if not bars:
        return ""
    longest = max(abs(value) for _, value in bars) or 1
    rows = "".join(
        f'<span>{escape(name)}</span><span><b class="series-{int(value < 0)}" '
        f'style="width:{abs(value) / longest:.1%}"></b></span><span>{value:{style}}</span>'
        for name, value in bars
    )
    return (
        f'<figure><figcaption>{escape(title)}</figcaption><div class="bars">{rows}</div></figure>'
    )
