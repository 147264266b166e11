"""`init` on shops' own files: what it writes must be what the reader needs."""

import csv
import json
import random
from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from freshrank.offline.onboarding import draft_settings, render
from freshrank.offline.onboarding.behaviors import meaning
from freshrank.schemas.errors import UserError
from freshrank.schemas.settings import Settings
from freshrank.stores.settings_file import load_settings
from freshrank.stores.tables import ingest

ROWS = 600
ACTIONS = ["Product Viewed"] * 7 + ["addToCart", "Order Completed", "remove_from_cart"]


def write(path, header, rows, above="", **dialect):
    path.parent.mkdir(exist_ok=True)
    with path.open("w", newline="", encoding="utf-8-sig") as file:
        file.write(above)
        csv.writer(file, **dialect).writerows([header, *rows])


def log(actions=ACTIONS):
    rng = random.Random(0)
    return [
        (
            f"c-{rng.randrange(60)}",
            datetime.fromtimestamp(1_700_000_000 + 900 * row, UTC).isoformat(),
            actions[row % len(actions)],
            f"SKU-{rng.randrange(40)}",
        )
        for row in range(ROWS)
    ]


def write_shop(folder):
    header = ["Customer ID", "Occurred At", "Event Name", "Article"]
    write(folder / "web export.csv", header, log(), "Shop report\n\n", delimiter=";")
    products = [(n, f"SKU-{n}", f"Thing {n}", f"d{n % 5}", f"m{n % 7}", 5 + n) for n in range(40)]
    header = ["id", "ref", "product_name", "department", "manufacturer", "unit_price"]
    write(folder / "catalogue.csv", header, products)
    people = [(f"c-{n}", f"{n}@example.org", ["FR", "DE"][n % 2], n % 3) for n in range(60)]
    write(folder / "customers.csv", ["customer_id", "email", "country", "tier"], people)
    orders = [(n, f"c-{n}", f"SKU-{n}", "2023-11-20") for n in range(30)]
    write(folder / "orders.csv", ["order", "customer_id", "sku", "date"], orders)
    (folder / "README.txt").write_text("An export.")


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "shop").mkdir()
    return tmp_path / "shop"


def drafted(folder):
    """The draft, and the settings that its text gives."""
    draft, file = draft_settings(str(folder), Settings()), folder.parent / "drafted.toml"
    file.write_text(render(draft), encoding="utf-8")
    return draft, load_settings(file, [f"home={folder.parent / 'home'}"])


def test_a_shops_export_is_read_whole_with_what_init_wrote(folder):
    write_shop(folder)
    draft, settings = drafted(folder)
    assert not draft.todos
    assert settings.interest.aliases == {
        "product viewed": "pv",
        "addtocart": "cart",
        "order completed": "buy",
        "remove_from_cart": "other",
    }
    assert settings.data.ads.columns == {
        "ad": "ref",  # and not `id`, which the log does not use
        "category": "department",
        "brand": "manufacturer",
        "price": "unit_price",
        "title": "product_name",
    }
    assert set(settings.data.profiles.columns.values()) == {"customer_id", "country", "tier"}
    for doubted in ("orders.csv", "remove_from_cart", "`ref`"):
        assert any(doubted in check for check in draft.checks)
    data = ingest(str(folder), settings)
    assert (data.behaviors.rows, data.ads.rows, data.profiles.rows) == (ROWS, 40, 60)
    assert data.behaviors.read()["category_text"].null_count == 0


def test_columns_with_unknown_names_are_told_by_their_values(folder):
    rows = [dict(zip(["uid", "a", "b", "c"], row, strict=True)) | {"tags": [1]} for row in log()]
    (folder / "dump.jsonl").write_text("\n".join(map(json.dumps, rows)))
    items = {"sku": [f"SKU-{n}" for n in range(40)], "sizes": [[1]] * 40, "brand": ["x"] * 40}
    pq.write_table(pa.table(items), folder / "stock.parquet")
    shown = [(user, time, ad, "yes") for user, time, _, ad in log()]
    write(folder / "banners/part-0.csv", ["visitor", "shown_at", "sku", "was_clicked"], shown)
    draft, settings = drafted(folder)
    assert settings.data.behaviors.columns == {
        "user": "uid",
        "time": "a",
        "behavior": "b",
        "ad": "c",
    }
    assert not draft.todos
    data = ingest(str(folder), settings)
    assert (data.behaviors.rows, data.ads.rows, data.impressions.rows) == (ROWS, 40, ROWS)


@pytest.mark.parametrize(("cart", "buy"), [("3", "4"), ("basket", "order")])
def test_behaviours_without_a_meaning_are_guessed_by_rarity_and_marked(folder, cart, buy):
    actions = [1, 1, 1, cart, cart, buy]
    write(folder / "events.csv", ["user", "time", "action", "item"], log(actions))
    draft, settings = drafted(folder)
    assert settings.interest.aliases == {"1": "pv", cart: "cart", buy: "buy"}
    assert "commonest" in draft.checks[0]


@pytest.mark.parametrize(
    ("header", "row", "todo"),
    [
        (["user", "time", "action", "item"], ["u", "05/06/2023", "view", "i"], "time_format"),
        (["user", "time", "action", "item"], ["u", "soon", "view", "i"], "would be rejected"),
        (["zz", "time", "action", "item"], ["u", "2023-05-06", "view", "i"], "like `user`"),
        (["a", "b"], [1, 2], "No file looks like a log"),
    ],
)
def test_what_cannot_be_settled_is_a_todo(folder, header, row, todo):
    write(folder / "export.csv", header, [row] * 20)
    draft, _ = drafted(folder)
    assert [todo in it for it in draft.todos] == [True]
    assert "# TODO: " in render(draft)


def test_a_files_text_stays_text_in_the_settings(folder):
    nasty = 'view"\x7f\\ = 1 [kafka]'
    rows = [(*row, "x\n[redis]\nurl = 'y'", 1) for row in log([nasty])]
    write(folder / 'my "log".csv', ["user", "time", "action", "item", "brand", "a\x00b"], rows)
    _, settings = drafted(folder)
    assert settings.interest.aliases == {nasty: "pv"}
    assert settings.data.behaviors.file == 'my "log".csv'
    assert "y" not in settings.redis.url.split()


def test_a_folder_with_nothing_readable_says_why(folder):
    (folder / "sales.xlsx").write_bytes(b"PK")
    with pytest.raises(UserError, match="save it as CSV"):
        draft_settings(str(folder), Settings())


@pytest.mark.parametrize(
    ("ours", "names"),
    [
        ("pv", "view page_view view_item ipv click detail preview sale_page_view border_click"),
        ("fav", "favourite add_to_wishlist like"),
        ("cart", "addtocart add-to-basket begin_checkout ProductAdded quick_view_add_to_cart"),
        ("buy", "purchase transaction order_placed checkout"),
        ("other", "remove_from_cart order_cancelled unlike refund view_cart"),
        ("other", "CheckoutStepViewed view_order order_history_view order_shipped OrderUpdated"),
        ("other", "view_wishlist cart_page_view checkout_viewed"),
        (None, "search login"),
    ],
)
def test_behaviour_names(ours, names):
    assert {meaning(name) for name in names.split()} == {ours}


def test_the_command_replaces_a_file_only_when_told_to(bare_cli, folder, tmp_path):
    write_shop(folder)
    (file := tmp_path / "freshrank.toml").write_text("# mine")
    assert "--force" in bare_cli("init", folder, check=False).stderr
    assert file.read_text() == "# mine"
    [record] = bare_cli.json("init", folder, "--force", "--set", "data.time_zone=Europe/Paris")
    assert record["tables"]["behaviors"]["file"] == "web export.csv"
    assert load_settings(file).data.time_zone == "Europe/Paris"
