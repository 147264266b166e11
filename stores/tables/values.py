"""Ids, labels and prices, from any spelling to one."""

import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass, field
from decimal import Decimal
from functools import partial, reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from freshrank.core.ids import NO_ID, id_key
from freshrank.core.jit import kernel
from freshrank.schemas.errors import UserError
from freshrank.schemas.messages import MAX_ID_LENGTH

MISSING = {"", "-", "NULL", "null", "NaN", "nan", "NA", "N/A", "n/a", "#N/A", "<NA>", "None", "\\N"}
Where = Callable[[str], str]  # the file and line of a value
EMPTY, OTHER = -1, -2  # what `whole_numbers` gives in place of a number

_WHOLE = re.compile(r"(0|-?[1-9]\d*)[.,]0+", re.ASCII)
_GROUPED = re.compile(r"[1-9]\d{0,2}([.,'\s])\d{3}(\1\d{3})*")
_POINTED = r"^[1-9]\d{0,2}(\.\d{3})+$"  # 1.464: a number with its thousands marked, or a name?
# All of these fit an id such as u17 or a UUID, and no number, error or word for "missing".
_CODE = (rf"^[\w:-]{{1,{MAX_ID_LENGTH}}}$", r"\d", "[a-df-zA-DF-Z]")
_SPREADSHEET_ERROR = re.compile(r"#(DIV/0!|REF!|VALUE!|NUM!|NULL!|NAME\?|#+)|-?(inf|Infinity)")
_EXPONENT = re.compile(r"-?\d(\.\d+)?[eE]\+\d{1,3}|-?\d\.\d+[eE]\d{1,2}", re.ASCII)
_TRUTH = dict.fromkeys(("1", "true", "t", "yes", "y"), True) | dict.fromkeys(
    ("0", "false", "f", "no", "n"), False
)
_CURRENCY = re.compile(r"^(?:[A-Z]{0,3}\s?[$€£¥￥₹]|[A-Z]{3})|(?:[$€£¥￥₹元]|[A-Z]{3})$|[\s'’]")  # noqa: RUF001
_AMOUNTS = {
    ".": re.compile(r"\+?((\d+|[1-9]\d{0,2}(,\d\d)*(,\d{3})+)(\.\d*)?|\.\d+)([eE][-+]?\d\d?)?"),
    ",": re.compile(r"\+?((\d+|[1-9]\d{0,2}(\.\d{3})+)(,\d*)?|,\d+)([eE][-+]?\d\d?)?"),
}


class BadValue(Exception):
    """Rejects the row. The message follows the column's name."""


@dataclass
class Parsed:
    values: pa.Array  # null where missing or bad
    faults: dict[str, NDArray[np.bool_]] = field(default_factory=dict)  # rows, by reason


def each_distinct(column: pa.Array, parse: Callable[[str], object], kind: pa.DataType) -> Parsed:
    """Runs `parse` once for each different value that is not missing."""
    encoded = column.cast(pa.string()).fill_null("").dictionary_encode()
    values: list[object] = []
    bad: dict[str, list[int]] = {}
    for text in encoded.dictionary.to_pylist():
        try:
            values.append(None if (text := text.strip()) in MISSING else parse(text))
        except BadValue as error:
            bad.setdefault(str(error), []).append(len(values))
            values.append(None)
    faults = {reason: np.isin(encoded.indices.to_numpy(), at) for reason, at in bad.items()}
    return Parsed(pa.array(values, kind).take(encoded.indices), faults)


def whole_numbers(column: pa.Array) -> NDArray[np.int64]:
    """Each value that is plainly an integer from 0 up, and EMPTY or OTHER for the rest."""
    if pa.types.is_signed_integer(column.type):
        numbers = np.array(column.fill_null(0) if column.null_count else column, np.int64)
        numbers[numbers < 0] = OTHER
        numbers[np.array(column.is_null())] = EMPTY
        return numbers
    return _whole_numbers(*string_buffers(column.cast(pa.string()).fill_null("")))


def string_buffers(column: pa.Array) -> tuple[NDArray[np.int32], NDArray[np.uint8]]:
    _, offsets, data = column.buffers()
    ends = np.frombuffer(offsets, np.int32, len(column) + 1, 4 * column.offset)
    return ends, np.frombuffer(data or b"", np.uint8)


@kernel
def _whole_numbers(offsets: NDArray[np.int32], data: NDArray[np.uint8]) -> NDArray[np.int64]:
    numbers = np.empty(len(offsets) - 1, np.int64)
    for row in range(len(numbers)):
        start, end = offsets[row], offsets[row + 1]
        if 2 < end - start < 18 and data[end - 2] == 46 and data[end - 1] == 48:  # ".0"
            end -= 2
        number = 0
        if end == start:
            number = EMPTY
        elif end - start > 18 or (data[start] == 48 and end - start > 1):
            number = OTHER
        else:
            for at in range(start, end):
                digit = np.int64(data[at]) - 48
                if digit < 0 or digit > 9:
                    number = OTHER
                    break
                number = number * 10 + int(digit)
        numbers[row] = number
    return numbers


def ids(
    column: pa.Array, quoted: bool, decimal: str, where: Where
) -> tuple[NDArray[np.int64], Parsed]:
    """The keys of a column of ids, and their `_text` twin."""
    if pa.types.is_floating(column.type):
        column = _spell_floats(column)
    keys = whole_numbers(column)
    other = keys == OTHER
    keys[keys < 0] = NO_ID
    twin = Parsed(pa.nulls(len(keys), pa.string()))
    if other.any():
        encoded = column.filter(other).cast(pa.string()).dictionary_encode()
        odd, places = encoded.dictionary, np.zeros(len(keys), np.int32)
        places[other] = encoded.indices
        if not (quoted or decimal) and pc.all(pc.match_substring_regex(odd, _POINTED)).as_py():
            raise _unclear(odd[0].as_py(), where)
        # Python would hold up the other threads over each one, and most can only mean themselves.
        is_code = reduce(pc.and_, (pc.match_substring_regex(odd, sign) for sign in _CODE))
        parse = id_text if quoted else partial(_bare_id, decimal)
        parsed = each_distinct(pc.if_else(is_code, None, odd), parse, pa.string())
        texts = pc.if_else(is_code, odd, parsed.values)
        found = np.fromiter(map(id_key, texts.to_pylist()), np.int64)
        keys = np.where(other, found[places], keys)
        twin.values = pc.if_else(found < 0, texts, None).take(pa.array(places, mask=~other))
        twin.faults = {reason: bad[places] & other for reason, bad in parsed.faults.items()}
    if quoted:
        twin.values = pc.coalesce(twin.values, pa.array(keys, mask=keys < 0).cast(pa.string()))
    return keys, twin


def _spell_floats(column: pa.Array) -> pa.Array:
    """Whole floats as digits, but with an exponent where the type cannot hold every integer."""
    exact = 2 ** (np.finfo(column.type.to_pandas_dtype()).nmant + 1)
    encoded = column.dictionary_encode()
    spelled = [
        str(x) if x % 1 != 0 else str(int(x)) if abs(x) < exact else f"{x:E}"
        for x in encoded.dictionary.to_pylist()
    ]
    return pa.array(spelled, pa.string()).take(encoded.indices)


def _bare_id(decimal: str, text: str) -> str:
    """An id that may be a number with its thousands marked, or in another script's digits."""
    if (grouped := _GROUPED.fullmatch(text)) and grouped[1] != ("," if decimal == "," else "."):
        text = text.replace(grouped[1], "")
    return id_text(unicodedata.normalize("NFKC", text) if text.isdecimal() else text)


def id_text(text: str) -> str:
    """An id or a profile value, without what a trip through floating point added."""
    if len(text) > MAX_ID_LENGTH:
        raise BadValue(f"is longer than {MAX_ID_LENGTH} characters")
    if "\n" in text:
        raise BadValue("runs over several lines")
    if _SPREADSHEET_ERROR.fullmatch(text):
        raise BadValue("is the error of a failed calculation")
    if whole := _WHOLE.fullmatch(text):
        if abs(int(whole[1])) <= 2**53:
            return whole[1]
    elif _EXPONENT.fullmatch(text):
        number = Decimal(text)
        # Spreadsheets round, and write E; R writes 1e+05 only where that is exact.
        exact = "e" in text or len(number.as_tuple().digits) > number.adjusted()
        if abs(number) <= 2**53 and exact and number == int(number):
            return str(int(number))
    else:
        return text
    raise BadValue("has lost digits to rounding: export it as text")


def truth(text: str) -> bool:
    try:
        return _TRUTH[id_text(text).lower()]
    except KeyError:
        raise BadValue("is not 0, 1, true or false") from None


def prices(column: pa.Array, decimal: str, where: Where) -> Parsed:
    """Amounts of money. The column's own values tell whether it has a decimal comma."""
    if not decimal:
        texts = [text for text in pc.unique(column).to_pylist() if text]
        read = [(text, _amount(text, "."), _amount(text, ",")) for text in texts]
        points = sum(comma is None and point is not None for _, point, comma in read)
        commas = sum(point is None and comma is not None for _, point, comma in read)
        unclear = [text for text, point, comma in read if point != comma]
        if points == commas and unclear:
            raise _unclear(unclear[0], where)
        decimal = "," if commas > points else "."

    def price(text: str) -> float:
        if (amount := _amount(text, decimal)) is None:
            raise BadValue("is not an amount of zero or more")
        return amount

    return each_distinct(column, price, pa.float64())


def _unclear(text: str, where: Where) -> UserError:
    return UserError(
        f"{where(text)}: {text!r} can be read in two ways. "
        "Name the decimal mark with --set data.decimal=. or --set data.decimal=,"
    )


def _amount(text: str, decimal: str) -> float | None:
    bare = _CURRENCY.sub("", unicodedata.normalize("NFKC", text).strip())
    if len(bare) > 40 or not _AMOUNTS[decimal].fullmatch(bare):
        return None
    return float(bare.replace("," if decimal == "." else ".", "").replace(",", "."))
