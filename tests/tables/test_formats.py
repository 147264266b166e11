"""Files as people save them give the same rows, or an error that names the cure."""

import bz2
import csv
import gzip
import io
import json
import random
from pathlib import Path

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

from freshrank.core.ids import NO_ID
from freshrank.schemas.errors import UserError
from freshrank.schemas.tables import BEHAVIORS
from freshrank.stores.tables import convert, ingest_file, labels, text

HEADER = "user,time_stamp,btag,cate,brand\n"
BODY = "1007,1493741625,pv,6250,91286\n8,1493741600,buy,12,\n1007,1493741700,cart,12,5\n"
CLEAN = HEADER + BODY
ROWS = [
    (1007, 1493741625, 0, 6250, 91286),
    (8, 1493741600, 3, 12, NO_ID),
    (1007, 1493741700, 2, 12, 5),
]


def events(table):
    rows = table.read(["user", "time", "behavior", "category", "brand"]).to_pylist()
    return [tuple(row.values()) for row in rows]


def rejections(table):
    return [json.loads(line) for line in Path(table.rejected_uri).read_text().splitlines()]


def typed():
    return pyarrow.csv.read_csv(io.BytesIO(CLEAN.encode()))


SPELLINGS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons": "sep=;\n" + CLEAN.replace(",", ";"),
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.strip(),
    "title": "Export of user events, May\n\n" + CLEAN,
    "empty rows": CLEAN.replace("\n", "\n\n,,,,\n  \n"),
    "upper case": CLEAN.upper(),
    "padded": CLEAN.replace(",", " , "),
    "quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
    "delimiter ends rows": HEADER + BODY.replace("\n", ",\n"),
    "delimiter ends header": HEADER.replace("\n", ",\n") + BODY,
    "index column": "".join(f"{n or ''},{line}\n" for n, line in enumerate(CLEAN.splitlines())),
    "other names": "nick,Time Stamp,btag,cate_id,brand_id \n" + BODY.replace("pv", "ipv"),
    "floats": CLEAN.replace("91286", "91286.0").replace(",12,", ",12.00,"),
    "null": CLEAN.replace("12,\n", "12,NULL\n"),
    "thousands": CLEAN.replace("1007", '"1,007"'),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_spellings_of_csv(read, spelling):
    table = read(SPELLINGS[spelling])
    assert (events(table), table.rejected) == (ROWS, 0)
    assert table.read().schema == BEHAVIORS


def test_every_format_gives_the_same_rows_and_fingerprint(read):
    parquet = io.BytesIO()
    pq.write_table(typed().set_column(4, "brand", typed()["brand"].cast(pa.float64())), parquet)
    objects = [{k: v for k, v in row.items() if v is not None} for row in typed().to_pylist()]
    tables = [
        read(CLEAN),
        read(gzip.compress(CLEAN.encode()), "log.csv.gz"),
        read(bz2.compress(CLEAN.encode()), "log.tsv.bz2"),
        read(parquet.getvalue(), "log.parquet"),
        read("\n".join(map(json.dumps, objects)), "log.jsonl"),
        read(CLEAN.encode("utf-16"), encoding="utf-16"),
        read(BODY, behaviors={"header": ["user", "time", "behavior", "category", "brand"]}),
    ]
    assert [events(table) for table in tables] == [ROWS] * len(tables)
    assert len({table.fingerprint for table in tables}) == 1
    assert read(CLEAN.replace("cart", "fav")).fingerprint != tables[0].fingerprint


def test_a_folder_of_parts_with_a_column_in_its_folder_names(tmp_path, configured):
    pq.write_to_dataset(typed(), tmp_path / "log", partition_cols=["btag"])
    (tmp_path / "log" / "_SUCCESS").touch()
    assert sorted(events(ingest_file((tmp_path / "log").as_uri(), configured()))) == sorted(ROWS)


def test_own_columns_and_behaviours(read):
    table = read(
        "who,at,did,dept,user\n5,100,1,7,x\n5,101,4,7,y\n",
        interest={"aliases": {"1": "pv", "4": "buy"}},
        behaviors={"columns": {"user": "who", "time": "at", "behavior": "did", "category": "dept"}},
    )
    assert events(table) == [(5, 100, 0, 7, NO_ID), (5, 101, 3, 7, NO_ID)]
    assert "'user'" in table.notes[0]


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        (BODY, "log.csv", "data.behaviors.header"),
        (CLEAN.replace("btag", "what"), "log.csv", "data.behaviors.columns.behavior"),
        (CLEAN.replace("brand", "cate"), "log.csv", "two columns"),
        (CLEAN.encode("utf-16"), "log.csv", "data.encoding"),
        (CLEAN.replace("buy", '"buy'), "log.csv", "line 3: a quote"),
        (CLEAN.replace("pv", '"pv').replace("cart", '"cart"'), "log.csv", "line 2: a quote"),
        (CLEAN.replace("1007", "1.007"), "log.csv", "line 2.*data.decimal"),
        # Named, as gzip's bytes hold the time, and every test process must collect the same ids.
        pytest.param(gzip.compress(CLEAN.encode())[:-20], "log.csv.gz", "Cannot read", id="cut"),
        (b"PAR1", "log.parquet", "Cannot read"),
        (b"PK", "log.xlsx", "save it as CSV"),
        ('[{"user": 1}]', "log.json", "JSON Lines"),
        pytest.param(b"x" * (2 << 20), "log.csv", "line over 1 MB", id="endless line"),
    ],
)
def test_a_file_that_cannot_be_read_names_the_cure(read, content, name, message):
    with pytest.raises(UserError, match=message):
        read(content, name)


def test_rejected_rows_are_kept_with_line_and_reason(read):
    bad = {
        "1,2": "2 fields",
        ",1493741625,pv,1,1": "user is missing",
        "1,-5,pv,1,1": "before 1970",
        "1,9000000000,pv,1,1": "future",
        "1,soon,pv,1,1": "not a time",
        "1,1493741625,wink,1,1": "interest.weights",
        "1.23457E+11,1493741625,pv,1,1": "lost digits",
        "1,1493741625,pv,#REF!,1": "calculation",
    }
    table = read("A title\n" + HEADER + BODY * 100 + "\n\n".join(bad))
    assert (table.rows, table.rejected) == (300, len(bad))
    for number, (found, row) in enumerate(zip(rejections(table), bad, strict=True)):
        assert (found["line"], found["row"]) == (303 + 2 * number, row)
        assert bad[row] in found["reason"]


def test_bad_json_lines_are_rejected(read):
    good = json.dumps({"user": 1, "time": 5, "behavior": "pv", "ad": 2})
    table = read("\n".join([good, "{", good.replace("2", "[2]"), "", good, "[]", good]), "a.jsonl")
    assert table.rows == 3
    assert [each["line"] for each in rejections(table)] == [2, 3, 6]


@pytest.mark.parametrize(
    ("good", "bad", "stops"),
    [(1, 1, False), (9, 1, False), (1000, 40, False), (0, 1, True), (1, 3, True), (900, 100, True)],
)
def test_only_a_misread_file_stops(read, good, bad, stops):
    content = HEADER + "1,100,pv,1,1\n" * good + "1,100,view,1,1\n" * bad
    if stops:
        with pytest.raises(UserError, match=r"(?s)probably misread.*'view'.*rejected.jsonl"):
            read(content)
    else:
        assert read(content).rejected == bad


@pytest.mark.parametrize("seed", range(4))
def test_rows_and_line_numbers_survive_any_block_boundary(read, monkeypatch, seed):
    rng = random.Random(seed)
    monkeypatch.setattr(text, "BLOCK_BYTES", rng.randrange(40, 200))
    monkeypatch.setattr(convert, "PART_ROWS", 16)
    out = io.StringIO(newline="")
    writer = csv.writer(out)
    writer.writerow(["ad", "title", "price"])
    titles, bad_lines = {}, []
    for ad in range(150):
        title = "x" + "".join(rng.choices('é,"\n a', k=rng.randrange(8))) + "x"
        if ad % 40 == 39:
            bad_lines.append(out.getvalue().count("\n") + 1)
            writer.writerow([ad, title, "free"] if ad % 80 == 39 else [ad, title])
        else:
            titles[ad] = title
            writer.writerow([ad, title, 1])
    table = read(out.getvalue(), "ads.csv")
    assert table.parts > 5
    ads = labels(table, "ad").to_pylist()
    assert list(zip(ads, table.read()["title"].to_pylist(), strict=True)) == list(titles.items())
    assert [each["line"] for each in rejections(table)] == bad_lines
