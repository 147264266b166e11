"""Times, ids, prices and clicks."""

import datetime as dt
import io
import json
import random
import uuid

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from freshrank.core.ids import id_key
from freshrank.schemas.errors import UserError
from freshrank.stores.tables import labels, values

NOON = 1494676800  # 2017-05-13 12:00 UTC
HOUR = 3600


def log(*times):
    return "user;time;behavior;category\n" + "".join(f"1;{time};pv;1\n" for time in times)


def parquet(**columns):
    out = io.BytesIO()
    pq.write_table(pa.table(columns), out)
    return out.getvalue()


def column(table, name):
    return table.read()[name].to_pylist()


@pytest.mark.parametrize(
    "text",
    [
        "1494676800",
        "1494676800.75",
        "1.4946768e9",
        "1494676800123",
        "1494676800123456",
        "1494676800000000000",
        "20170513120000",
        "2017-05-13 12:00",
        "2017-05-13T12:00:00.999Z",
        "2017-05-13T20:00:00+08:00",
        "2017-05-13 06:30:00 -0530",
        "2017-05-13 12:00:00 UTC",
        "20170513T120000Z",
        "2017/5/13 12:00:00",
        "2017年5月13日 12:00",
        "13.05.2017 12:00",
        "5/13/2017 12:00 PM",
        "5/13/17 12:00",
        "May 13, 2017 at 12:00 pm",
        "Sat, 13 May 2017 12:00:00 GMT",
        "Sat May 13 12:00:00 UTC 2017",
        "13/May/2017:14:00:00 +0200",
    ],
)
def test_spellings_of_one_moment(read, text):
    assert column(read(log(text)), "time") == [NOON]
    assert column(read(log(text, "2017-05-13 14:00 +02")), "time") == [NOON, NOON]


@pytest.mark.parametrize(
    "text",
    ["12:00", "May 13", "2017-13-05", "2017-05-13 25:00", "1.49468E+09", "2017-05-13 1:00 CST"],
)
def test_a_doubtful_time_is_rejected(read, text):
    assert read(log(NOON, text)).rejected == 1


@pytest.mark.parametrize(
    ("text", "settings", "expected"),
    [
        ("2017-05-13 20:00", {"time_zone": "Asia/Shanghai"}, NOON),
        ("2017-05-13 20:00", {"behaviors": {"time_zone": "+08:00"}}, NOON),
        ("2017-05-13 12:00Z", {"time_zone": "+08:00"}, NOON),
        (NOON, {"time_zone": "+08:00"}, NOON),
        ("2017-05-13", {}, NOON - 12 * HOUR),
        ("20170513", {}, NOON - 12 * HOUR),
        ("2017-05-13 12:30 AM", {}, NOON - 12 * HOUR + 1800),
        ("12/05/17 20", {"time_format": "%d/%m/%y %H", "time_zone": "+08:00"}, NOON - 24 * HOUR),
        ("42868.5", {"time_format": "spreadsheet"}, NOON),
        ("42868", {"time_format": "seconds"}, 42868),
        ("5000", {"time_format": "milliseconds"}, 5),
    ],
)
def test_format_and_zone_settings(read, text, settings, expected):
    assert column(read(log(text), **settings), "time") == [expected]


def test_typed_times(read):
    def times(values):
        content = parquet(user=[1], time=values, behavior=["pv"], ad=[1])
        return column(read(content, "log.parquet", time_zone="+08:00"), "time")

    assert times([dt.datetime(2017, 5, 13, 20, 0, 0, 5)]) == [NOON]
    assert times([dt.datetime(2017, 5, 13, 12, tzinfo=dt.UTC)]) == [NOON]
    assert times([dt.date(2017, 5, 13)]) == [NOON - 20 * HOUR]
    assert times([NOON + 0.5]) == [NOON]


def test_other_rows_settle_the_order_of_day_and_month(read):
    midnights = [NOON - 36 * HOUR, NOON - 12 * HOUR]
    assert column(read(log("12/05/2017", "13/05/2017")), "time") == midnights
    assert column(read(log("05/12/2017", "05/13/2017")), "time") == midnights


@pytest.mark.parametrize(
    ("text", "settings", "message"),
    [
        ("05/06/2017 10:00", {}, "line 2.*'05/06/2017'.*data.time_format"),
        ("42868.5", {}, "time_format=spreadsheet"),
        (NOON, {"time_zone": "Beijing"}, "Asia/Shanghai"),
        ("2017", {"time_format": "%Q"}, "strptime"),
    ],
)
def test_an_ambiguous_time_names_the_cure(read, text, settings, message):
    with pytest.raises(UserError, match=message):
        read(log(text), **settings)


@pytest.mark.parametrize(
    "ids",
    [[0, 7, 2**63 - 1], [5, -3, -(2**63)], ["7", "8"], ["007", "a b", "é", "7", str(2**63)]],
)
def test_ids_come_back_as_given_and_have_the_keys_of_json_events(read, ids):
    tables = [
        read(parquet(ad=ids), "ads.parquet"),
        read("\n".join(json.dumps({"ad": each}) for each in ids), "ads.jsonl"),
    ]
    if ids != ["7", "8"]:  # CSV has no way to say that 7 is text
        tables.append(read("\n".join(map(str, ["ad", *ids])), "ads.csv"))
    for table in tables:
        assert labels(table, "ad").to_pylist() == ids
        assert column(table, "ad") == list(map(id_key, ids))
        assert labels(table, "brand").null_count == len(ids)


def test_uuids_become_text_and_other_bytes_are_refused(read):
    one = uuid.UUID(int=2**128 - 1)
    table = read(parquet(ad=pa.array([one.bytes], pa.uuid())), "ads.parquet")
    assert labels(table, "ad").to_pylist() == [str(one)]
    with pytest.raises(UserError, match="Export it as text"):
        read(parquet(ad=[one.bytes]), "ads.parquet")


def test_ids_that_went_through_floating_point(read):
    assert column(read("ad\n1e+05\n3.39907E5\n12.0\n", "ads.csv"), "ad") == [100000, 339907, 12]
    table = read(parquet(ad=[1e15, 2.0, 1.2345678901234567e18]), "ads.parquet")
    assert (column(table, "ad"), table.rejected) == ([10**15, 2], 1)
    assert column(read("ad\n1.000\n", "ads.csv", decimal=","), "ad") == [1000]


@pytest.mark.parametrize(
    "texts", [("1234.5", "2"), ("1.234,50", "2"), ("$1,234.50", "$2"), ("1 234,5 €", "2,00 €")]
)
def test_prices(read, texts):
    content = "ad;price\n1;{}\n2;{}\n3;\n".format(*texts)
    assert column(read(content, "ads.csv"), "price") == [1234.5, 2, None]


def test_an_ambiguous_price_needs_the_decimal_mark(read):
    with pytest.raises(UserError, match=r"line 3.*data.decimal"):
        read("ad;price\n1;5\n2;1,234\n", "ads.csv")
    assert column(read("ad;price\n2;1,234\n", "ads.csv", decimal="."), "price") == [1234]


def test_clicks(read):
    table = read("user,time,ad,noclk,clk\n1,5,1,0,1\n1,5,1,TRUE,no\n1,5,1,0,\n1,5,1,1,1\n", "x.csv")
    assert (table.kind, column(table, "clicked")) == ("impressions", [True, False, True])
    assert table.rejected == 1


def test_ids_that_look_like_codes_are_read_as_any_other(monkeypatch):
    pieces = ["u", "7", "0", "e", "E", "+", "-", ".", " ", "\n", "#DIV/0!", "inf", "NA", "x" * 254]
    rng = random.Random(0)
    texts = pa.array("".join(rng.choices(pieces, k=rng.randint(1, 4))) for _ in range(5000))

    def read_ids():
        keys, twin = values.ids(texts, False, ".", str)
        return keys.tolist(), twin.values.to_pylist(), {r: list(f) for r, f in twin.faults.items()}

    quickly = read_ids()
    monkeypatch.setattr(values, "_CODE", ["no id has this"])
    assert read_ids() == quickly
