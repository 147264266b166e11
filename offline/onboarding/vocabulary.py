"""What shops call their files and columns. The reader knows fewer names, since it never guesses."""

FILE_WORDS = {
    "behaviors": "event behavior behaviour activity action interaction clickstream history",
    "impressions": "impression exposure shown",
    "ads": "product item catalog article sku inventory listing offer creative",
    "profiles": "user customer profile member visitor shopper client people",
}

_USER = (
    "customer_id customer visitor shopper_id shopper member_id member client_id client account_id "
    "buyer_id buyer person_id cust_id user_key user_pseudo_id anonymous_id device_id cookie_id who"
)
_TIME = (
    "event_timestamp event_ts event_date event_datetime occurred_at happened_at shown_at logged_at "
    "created_at sent_at received_at when"
)
_AD = (
    "product_sku item_sku sku_id product_code item_code item_no article_id article stock_code asin "
    "listing_id offer_id goods_id variant_id creative_id content_id"
)
_GROUPS = {
    "category": "category_code category_name product_category item_category department "
    "product_type genre collection section cat",
    "brand": "brand_name product_brand item_brand manufacturer maker vendor make publisher",
}

# By table: our column, and further names for it, the likeliest first.
COLUMN_NAMES = {
    "behaviors": {
        "user": _USER,
        "time": _TIME,
        "behavior": "event_name action_type activity activity_type interaction interaction_type "
        "event_kind verb what kind type",
        "ad": _AD,
        **_GROUPS,
    },
    "impressions": {
        "user": _USER,
        "time": _TIME,
        "ad": _AD,
        "slot": "placement_id widget surface zone page",
        "clicked": "was_clicked is_clicked did_click has_click label",
    },
    "ads": {
        "ad": _AD,
        **_GROUPS,
        "campaign": "campaign_name",
        "advertiser": "seller_id seller merchant_id merchant shop_id store_id",
        "price": "unit_price sale_price list_price retail_price price_usd price_eur price_gbp",
        "title": "product_name item_name product_title item_title article_name display_name",
    },
    "profiles": {"user": _USER, "final_gender_code": "sex", "age_level": "age_band age_range"},
}
