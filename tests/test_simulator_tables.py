"""The simulated tables have the shape, the quirks and the figures of the published ones."""

import numpy as np
import pandas as pd
import pytest

from freshrank.producers.simulator import END, IMPRESSIONS_START, SLOTS, START, World, simulate

HEADERS = {
    "raw_sample": "user,time_stamp,adgroup_id,pid,nonclk,clk",
    "ad_feature": "adgroup_id,cate_id,campaign_id,customer,brand,price",
    "user_profile": "userid,cms_segid,cms_group_id,final_gender_code,age_level,pvalue_level,"
    "shopping_level,occupation,new_user_class_level ",
    "behavior_log": "user,time_stamp,btag,cate,brand",
    "names": "kind,id,name",
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("simulated")
    simulate(folder, users=8_000, seed=3, events_per_user=100)
    return folder


@pytest.fixture(scope="module")
def events(folder):
    return pd.read_csv(folder / "behavior_log.csv")


@pytest.fixture(scope="module")
def ads(folder):
    return pd.read_csv(folder / "ad_feature.csv", index_col="adgroup_id")


@pytest.fixture(scope="module")
def impressions(folder):
    return pd.read_csv(folder / "raw_sample.csv").join(pd.read_parquet(folder / "true_ctr.parquet"))


@pytest.mark.parametrize("table", HEADERS)
def test_headers_are_exact(folder, table):
    with (folder / f"{table}.csv").open(newline="") as file:
        assert file.readline() == HEADERS[table] + "\n"


def test_behaviour_is_skewed(events):
    shares = events.btag.value_counts(normalize=True).to_dict()
    assert shares == pytest.approx(
        {"pv": 0.9525, "cart": 0.022, "fav": 0.0129, "buy": 0.0126}, rel=0.08
    )
    per_user = events.user.value_counts()
    assert per_user.mean() == pytest.approx(100, rel=0.02)
    assert per_user.median() / per_user.mean() == pytest.approx(387 / 636, rel=0.07)
    assert per_user.quantile(0.99) / per_user.mean() == pytest.approx(3_751 / 636, rel=0.15)


def test_behaviour_has_repeats_strays_and_no_order(events):
    time = events.time_stamp
    assert events.duplicated().mean() == pytest.approx(0.072, abs=0.004)
    assert 1 - time.between(START, END - 1).mean() == pytest.approx(154_811 / 723_268_134, rel=0.3)
    assert time.min() < 0
    assert time.max() > END + 365 * 86_400
    assert not time[time.between(START, END)].is_monotonic_increasing


def test_impressions_come_in_pages(impressions):
    assert impressions.time_stamp.between(IMPRESSIONS_START, END - 1).all()
    assert not impressions.time_stamp.is_monotonic_increasing
    assert (impressions.clk + impressions.nonclk == 1).all()
    assert impressions.groupby(["user", "time_stamp"]).size().mean() == pytest.approx(4, abs=0.2)
    assert not impressions.duplicated(["user", "time_stamp", "adgroup_id"]).any()
    assert impressions.user.nunique() == 8_000
    assert impressions.user.value_counts().median() == pytest.approx(7, abs=1)
    shares = impressions.pid.value_counts(normalize=True).to_dict()
    assert shares == pytest.approx({"430548_1007": 0.62, "430539_1007": 0.38}, abs=0.01)


def test_ads_cover_part_of_the_shop(folder, ads, events, impressions):
    assert ads.index.is_unique
    assert impressions.adgroup_id.isin(ads.index).all()
    assert ads.cate_id.nunique() / events.cate.nunique() == pytest.approx(0.52, abs=0.03)
    assert ads.brand.nunique() / events.brand.max() == pytest.approx(0.22, abs=0.01)
    assert ads.cate_id.value_counts(normalize=True).iloc[0] == pytest.approx(0.06, abs=0.02)
    assert ads.groupby("campaign_id").customer.nunique().max() == 1
    quartiles = ads.price.quantile([0, 0.25, 0.5, 0.75, 1]).tolist()
    assert quartiles == pytest.approx([0.01, 49, 139, 352, 99_999_999], rel=0.02)
    text = (folder / "ad_feature.csv").read_text()
    assert text.count(",NULL,") / len(ads) == pytest.approx(0.29, abs=0.005)
    assert ",139.0\n" in text


def test_profiles_have_gaps(folder):
    profiles = pd.read_csv(folder / "user_profile.csv", dtype=str, keep_default_na=False)
    assert len(profiles) / 8_000 == pytest.approx(0.93, abs=0.01)
    assert profiles.userid.is_unique
    for field, value, share in (
        ("pvalue_level", "", 0.54),
        ("new_user_class_level ", "", 0.32),
        ("cms_segid", "0", 0.61),
        ("final_gender_code", "2", 0.64),
        ("shopping_level", "3", 0.79),
        ("occupation", "1", 0.06),
    ):
        assert (profiles[field] == value).mean() == pytest.approx(share, abs=0.02), field
    assert profiles.cms_group_id.nunique() == 13
    assert profiles.age_level.nunique() == 7


def test_everything_browsed_has_its_own_name(folder, events):
    names = pd.read_csv(folder / "names.csv")
    assert names.name[names.kind != "ad"].is_unique
    assert events.cate.isin(names.id[names.kind == "category"]).all()
    assert events.brand.isin(names.id[names.kind == "brand"]).all()


def test_an_ad_is_named_after_its_category(folder):
    names = pd.read_csv(folder / "names.csv").set_index(["kind", "id"]).name
    ads = pd.read_csv(folder / "ad_feature.csv")
    goods = names["ad"][ads.adgroup_id].str.partition(" ")[2]
    assert goods.tolist() == names["category"][ads.cate_id].str.lower().tolist()


def test_clicks_follow_the_true_probabilities(impressions):
    clicked, truth = impressions.clk, impressions.true_ctr
    assert truth.dtype == np.float32
    assert clicked.mean() == pytest.approx(0.0514, abs=0.003)
    fifth = pd.qcut(truth, 5, labels=False)
    assert clicked.groupby(fifth).mean().tolist() == pytest.approx(
        truth.groupby(fifth).mean().tolist(), rel=0.1
    )
    clicks = clicked.sum()
    auc = (truth.rank()[clicked == 1].mean() - (clicks + 1) / 2) / (len(clicked) - clicks)
    assert 0.65 < auc < 0.70


def test_click_rate_falls_with_price_and_rises_with_activity(impressions, ads, events):
    def last_over_first_fifth(values):
        rates = impressions.true_ctr.groupby(pd.qcut(values, 5, labels=False)).mean()
        return rates[4] / rates[0]

    assert 0.65 < last_over_first_fifth(impressions.adgroup_id.map(ads.price)) < 0.95
    assert 1.15 < last_over_first_fifth(impressions.user.map(events.user.value_counts())) < 1.8


def test_a_category_just_browsed_is_clicked_more_than_one_browsed_long_ago(
    impressions, ads, events
):
    shown = impressions.assign(cate=impressions.adgroup_id.map(ads.cate_id))
    joined = pd.merge_asof(
        shown.sort_values("time_stamp"),
        events.assign(browsed=events.time_stamp).sort_values("time_stamp"),
        on="time_stamp",
        by=["user", "cate"],
        allow_exact_matches=False,
    )
    age = joined.time_stamp - joined.browsed
    just, long_ago, never = (
        joined.clk[rows].mean() for rows in (age < 600, age > 3 * 86_400, age.isna())
    )
    assert just > 1.3 * long_ago
    assert long_ago > 1.1 * never


def test_the_rebuilt_world_gives_the_stored_probabilities(folder, impressions):
    slots = impressions.pid.map(SLOTS.index)
    again = World.load(folder).click_probability(
        impressions.user, impressions.adgroup_id, slots, impressions.time_stamp
    )
    assert np.array_equal(again.astype(np.float32), impressions.true_ctr)
