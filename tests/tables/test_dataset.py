"""Folders of tables, their conversions, and `profile`."""

import os
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from freshrank.core.ids import id_key
from freshrank.schemas.errors import UserError
from freshrank.stores.tables import ingest, labels

FILES = {
    "behavior_log.csv": "user,time_stamp,btag,cate,brand\n1,100,pv,7,\n1,100,pv,7,\n2,50,buy,8,3\n",
    "raw_sample.csv": "user,time_stamp,adgroup_id,pid,nonclk,clk\n"
    "1,200,10,a_1,1,0\n1,-1,10,a_1,1,0\n9,300,11,a_1,0,1\n",
    "ad_feature.csv": "adgroup_id,cate_id,campaign_id,customer,brand,price\n"
    "10,6,1,1,NULL,1.0\n11,toys,1,1,3.0,5\n10,7,1,1,NULL,2.5\nTotal,,,,,8.5\n",
    "user_profile.csv": "userid,pvalue_level,city,new_user_class_level \n1,,Lyon,2.0\n",
    "names.csv": "kind,id,name\ncategory,toys,Toys\nBrand,3,Acme\n",
}


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "data").mkdir()
    for name, content in FILES.items():
        (tmp_path / "data" / name).write_text(content)
    return tmp_path / "data"


def test_a_whole_folder(folder, configured):
    (folder / "simulation.json").write_text("{}")
    pq.write_table(pa.table({"true_ctr": [0.25, 0.5, 0.75]}), folder / "true_ctr.parquet")
    data = ingest(str(folder), configured(profiles={"columns": {"cms_segid": "city"}}))
    assert data.simulated
    assert data.behaviors.rows == 3
    assert data.impressions.read(["user", "clicked", "true_ctr"]).to_pydict() == {
        "user": [1, 9],
        "clicked": [False, True],
        "true_ctr": [0.25, 0.75],
    }
    assert data.ads.read(["ad", "price"]).to_pydict() == {"ad": [11, 10], "price": [5, 2.5]}
    assert (data.ads.duplicates, data.ads.rejected) == (1, 1)
    [profile] = data.profiles.read().to_pylist()
    filled = {name: value for name, value in profile.items() if value}
    assert filled == {"user": 1, "cms_segid": "Lyon", "new_user_class_level": "2"}
    assert data.names == {"category": {id_key("toys"): "Toys"}, "brand": {3: "Acme"}}


def test_tables_may_be_absent_but_not_both_logs(folder, configured):
    (folder / "behavior_log.csv").unlink()
    (folder / "user_profile.csv").write_text("userid\n")
    data = ingest(str(folder), configured())
    assert (data.behaviors, data.profiles, data.simulated) == (None, None, False)
    (folder / "raw_sample.csv").rename(folder / "shown.csv")
    with pytest.raises(UserError, match="has no events"):
        ingest(str(folder), configured())
    assert ingest(str(folder), configured(impressions={"file": "shown.csv"})).impressions.rows == 2


def test_two_files_for_one_table(folder, configured):
    (folder / "behavior_log.parquet").touch()
    with pytest.raises(UserError, match=r"data\.behaviors\.file"):
        ingest(str(folder), configured())


def test_an_ad_fills_in_category_and_brand(folder, configured):
    log = "user,time,event,item_id,brand\n1,1,pv,11,\n1,2,pv,11,4\n1,3,pv,99,\n1,4,pv,10,\n"
    (folder / "behavior_log.csv").write_text(log)
    behaviors = ingest(str(folder), configured()).behaviors
    assert labels(behaviors, "category").to_pylist() == ["toys", "toys", None, "7"]
    assert labels(behaviors, "brand").to_pylist() == [3, 4, None, None]
    (folder / "ad_feature.csv").write_text("ad,category\n99,1\n")
    behaviors = ingest(str(folder), configured()).behaviors
    assert labels(behaviors, "category").to_pylist() == [None, None, 1, None]


def test_a_conversion_is_reused_until_its_source_or_settings_change(folder, configured):
    first = ingest(str(folder), configured())
    assert ingest(f"{folder}/../data/", configured()) == first

    file = folder / "behavior_log.csv"
    before = file.stat()
    file.write_text(FILES[file.name].replace("buy", "fav"))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    second = ingest(str(folder), configured())
    assert second.fingerprint != first.fingerprint
    assert second.ads == first.ads
    assert not Path(first.behaviors.uri).exists()

    third = ingest(str(folder), configured(interest={"weights": {"fav": 1, "pv": 1}}))
    assert third.behaviors.read()["behavior"].to_pylist() == [1, 1, 0]


@pytest.mark.parametrize("damage", ["../manifest.json", "part-000000.parquet"])
def test_a_conversion_that_was_cut_short_is_done_again(folder, configured, damage):
    first = ingest(str(folder), configured()).behaviors
    rows = first.read()
    (Path(first.uri) / damage).write_bytes(b"")
    second = ingest(str(folder), configured()).behaviors
    assert second.uri != first.uri
    assert second.read() == rows


def test_profile(folder, bare_cli):
    tables = {each["table"]: each for each in bare_cli.json("profile", folder)}
    columns = tables["behaviors"]["columns"]
    assert columns["brand"] == {"missing": 2, "distinct": 1}
    assert columns["time"]["range"] == [50, 50, 100, 100, 100]
    assert columns["behavior"]["counts"] == {"pv": 2, "buy": 1}
    join = {"column": "category", "to": "ads", "rows": 0.666667, "ids": 0.5}
    assert join in tables["behaviors"]["joins"]
    shown = bare_cli("profile", folder)
    assert "user found in profiles: 50.0% of rows" in shown.stdout
    assert "time is before 1970, first at raw_sample.csv:3" in shown.stderr
