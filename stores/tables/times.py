"""Times, from any spelling to Unix seconds."""

import datetime as dt
import re
import time
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from dateutil import parser
from numpy.typing import NDArray

from freshrank.schemas.errors import UserError
from freshrank.schemas.settings.data import TableSettings
from freshrank.stores.tables.values import EMPTY, OTHER, Parsed, Where, each_distinct, whole_numbers

DAY = 86_400
Seconds = NDArray[np.float64]  # NaN where unreadable

_NUMBER = r"^[-+]?\d{1,20}([.,]\d{0,20})?([eE]\+?\d\d?)?$"
_ROUNDED = r"^\d([.,]\d{0,8})?E\+\d+$"  # as a spreadsheet shows a long number
_PARTS = (
    r"(?i)^(?P<date>.*?)(?:(?:T|,? +(?:at )?|[_:])(?P<clock>\d\d?:\d\d(?::\d\d)?|\d{6})(?:[.,]\d+)?"
    r"[ \x{202f}]?(?P<half>[ap]\.?m\.?)? ?(?P<rest>.*))?$"
)
_ISO = re.compile(r"\d{4}-\d\d-\d\d[T ][\d:.]+(Z|[-+][\d:]+)?")
_OFFSET = re.compile(r"(?:Z|UTC|GMT)?(?:([-+])(\d\d?):?(\d\d)?)?", re.IGNORECASE)
_NUMERIC_DATE = re.compile(r"(\d\d?)([-/. ]) ?(\d\d?)\2 ?(\d\d|\d{4})")
_YEAR_FIRST = re.compile(r"(\d{4})[-/.年](\d\d?)[-/.月](\d\d?)日?|(\d{4})(\d\d)(\d\d)")
_NAMED_MONTH = re.compile("jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec", re.IGNORECASE)
_ORDERS = ("dmy", "mdy", "ymd")
_EPOCH = dt.datetime(1970, 1, 1)


class TimeReader:
    """Reads one table's times. Its first rows settle what numbers and dates like 01/02 mean."""

    def __init__(self, how: TableSettings) -> None:
        self._format = how.time_format
        self._zone = how.time_zone or "UTC"
        self._order = ""
        self._latest = time.time() + DAY
        try:
            self._from_local(np.zeros(1))
        except pa.ArrowException:
            raise UserError(
                f"data.time_zone is {self._zone!r}. Write it like Asia/Shanghai or +08:00."
            ) from None

    def read(self, column: pa.Array, where: Where) -> Parsed:
        seconds = self._seconds(column, where)
        faults = {
            "is missing or not a time (see data.time_format)": np.isnan(seconds),
            "is before 1970": seconds < 0,
            "is more than a day in the future": seconds > self._latest,
        }
        sound = np.where((seconds >= 0) & (seconds <= self._latest), seconds, 0)
        # Nanoseconds are not exact as floats, and may fall just short of their second.
        return Parsed(pa.array((sound + 5e-7).astype(np.int64)), faults)

    def _seconds(self, column: pa.Array, where: Where) -> Seconds:
        if pa.types.is_string(column.type) and not self._format:
            column = _typed_if_iso(column)
        if pa.types.is_date(column.type):
            column = column.cast(pa.timestamp("s"))
        if pa.types.is_timestamp(column.type):
            whole = column.cast(pa.timestamp("s", column.type.tz), safe=False).cast(pa.int64())
            return _floats(whole) if column.type.tz else self._from_local(_floats(whole))
        if "%" in self._format:
            return self._by_pattern(column, self._format)
        integers = whole_numbers(column)
        numbers = np.where(integers == EMPTY, np.nan, integers)
        other = np.flatnonzero(integers == OTHER)
        texts = pc.utf8_trim_whitespace(column.take(other).cast(pa.string()))
        numeric = pc.and_not(
            pc.match_substring_regex(texts, _NUMBER), pc.match_substring_regex(texts, _ROUNDED)
        )
        numbers[other] = _floats(pc.replace_substring(pc.if_else(numeric, texts, None), ",", "."))
        seconds = self._from_numbers(numbers, where)
        if len(dates := texts.filter(pc.invert(numeric))):
            seconds[other[~np.array(numeric)]] = self._from_dates(dates, where)
        return seconds

    def _from_numbers(self, numbers: Seconds, where: Where) -> Seconds:
        if self._format == "seconds":
            return numbers
        if self._format == "milliseconds":
            return numbers / 1000
        if self._format == "spreadsheet":
            return self._from_local(np.round((numbers - 25_569) * DAY))
        sample = numbers[:: len(numbers) // 1000 + 1]
        sample = sample[sample > 0]
        if len(sample) and sample.min() > 36_526 and sample.max() < 55_000:
            raise UserError(
                f"{where(str(int(sample[0])))}: the time {sample[0]:g} may be a spreadsheet's day "
                "number. Say which with --set data.time_format=spreadsheet or =seconds."
            )
        for pattern, scale in (("%Y%m%d", 1), ("%Y%m%d%H%M", 1e4), ("%Y%m%d%H%M%S", 1e6)):
            if len(sample) and 1990_0101 <= np.median(sample) / scale <= 2099_1231:
                digits = pa.array(numbers, from_pandas=True).cast(pa.int64(), safe=False)
                return self._by_pattern(digits, pattern)
        # Milli-, micro- and nanoseconds: as the next larger unit, they are past the year 5000.
        for _ in range(3):
            if (large := numbers >= 1e11).any():
                numbers = np.where(large, numbers / 1000, numbers)
        return numbers

    def _by_pattern(self, column: pa.Array, pattern: str) -> Seconds:
        import pandas as pd

        texts = pc.utf8_trim_whitespace(column.cast(pa.string())).to_pandas()
        try:
            moments = pd.to_datetime(texts, format=pattern, errors="coerce", utc=True)
        except (ValueError, re.error) as error:
            raise UserError(f"data.time_format is not a strptime pattern: {error}") from None
        seconds = self._seconds(pa.array(moments), str)
        return seconds if "%z" in pattern.lower() else self._from_local(seconds)

    def _from_dates(self, texts: pa.Array, where: Where) -> Seconds:
        """Splits off the day, the clock and the zone: each has few values, so Python reads them."""
        # The year may follow the clock: Sat May  6 12:00:00 UTC 2017
        texts = pc.replace_substring_regex(texts, r"^(\w{3} \w{3} +\d+)( .*)( \d{4})$", r"\1\3\2")
        date, clock, half, zone = pc.extract_regex(texts, _PARTS).flatten()
        order = self._settle_order(date, where)
        days = each_distinct(date, lambda text: _midnight(text, order), pa.float64())
        clock = pc.binary_join_element_wise(clock, half, "_")
        local = _floats(days.values) + _floats(each_distinct(clock, _clock, pa.float64()).values)
        offsets = _floats(each_distinct(zone, _offset, pa.float64()).values)
        unzoned = np.array(pc.equal(zone, "").fill_null(False))
        return np.where(unzoned, self._from_local(local), local - offsets)

    def _settle_order(self, dates: pa.Array, where: Where) -> str:
        texts = [
            text for text in pc.unique(dates).to_pylist() if _NUMERIC_DATE.fullmatch(text or "")
        ]
        if texts and not self._order:
            readings = {order: [_midnight(text, order) for text in texts] for order in _ORDERS}
            misses = {order: days.count(None) for order, days in readings.items()}
            best, *rivals = [order for order in _ORDERS if misses[order] == min(misses.values())]
            for at, text in enumerate(texts):
                if any(readings[rival][at] != readings[best][at] for rival in rivals):
                    raise UserError(
                        f"{where(text)}: the date {text!r} can be read in more than one way. Give "
                        "its pattern, such as --set 'data.time_format=%d/%m/%Y %H:%M:%S'."
                    )
            self._order = "" if rivals else best
            return best
        return self._order

    def _from_local(self, seconds: Seconds) -> Seconds:
        if self._zone == "UTC":
            return seconds
        sound = np.abs(seconds) < 1e11
        local = pa.array(np.where(sound, seconds, 0).astype(np.int64), pa.timestamp("s"))
        zoned = pc.assume_timezone(local, self._zone, ambiguous="earliest", nonexistent="latest")
        return np.where(sound, _floats(zoned.cast(pa.int64())), seconds)


def _typed_if_iso(column: pa.Array) -> pa.Array:
    """Arrow reads a column that is ISO 8601 throughout; any other stays text."""
    if len(column) and (iso := _ISO.fullmatch(column[0].as_py() or "")):
        with suppress(pa.ArrowInvalid):
            return column.cast(pa.timestamp("us", "UTC" if iso[1] else None))
    return column


def _floats(column: pa.Array) -> Seconds:
    return np.array(column.cast(pa.float64(), safe=False).fill_null(np.nan))


def _midnight(text: str, order: str) -> float | None:
    try:
        if numeric := _NUMERIC_DATE.fullmatch(text):
            part = dict(zip(order, map(int, numeric.group(1, 3, 4)), strict=True))
            year = part["y"] + (0 if part["y"] > 99 else 2000 if part["y"] < 69 else 1900)
            day = dt.datetime(year, part["m"], part["d"])
        elif year_first := _YEAR_FIRST.fullmatch(text):
            year, month, date = map(int, filter(None, year_first.groups()))
            day = dt.datetime(year, month, date)
        elif len(text) > 40 or not _NAMED_MONTH.search(text):
            return None
        else:
            # Two defaults show up a date that leaves out its year, month or day.
            day, again = (
                parser.parse(text, default=_EPOCH.replace(y, n, n), ignoretz=True)
                for y, n in ((1972, 1), (1976, 3))
            )
            if day != again:
                return None
    except (ValueError, ArithmeticError):
        return None
    return (day - _EPOCH).total_seconds()


def _clock(text: str) -> float | None:
    digits, _, half = text.lower().partition("_")
    hour, minute, second = [*map(int, re.findall(r"\d\d?", digits)), 0, 0, 0][:3]
    if hour > (12 if half else 23) or minute > 59 or second > 60:
        return None
    if half:
        hour = hour % 12 + 12 * half.startswith("p")
    return hour * 3600 + minute * 60 + second


def _offset(text: str) -> float | None:
    if not (match := _OFFSET.fullmatch(text)):
        return None
    sign, hours, minutes = match.groups("0")
    return (int(hours) * 3600 + int(minutes) * 60) * (-1 if sign == "-" else 1)
