"""Makes up an outdoor shop's exports, for docs/tutorial.md: python make_data.py FOLDER"""

import csv
import random
import sys
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta
from itertools import product
from pathlib import Path

GOODS = {
    "camping": ["Tent", "Sleeping bag", "Stove", "Lantern", 'Mug "I <3 mud"'],
    "climbing": ["Rope", "Harness", "Chalk bag", "Crash pad", "Quickdraw set"],
    "cycling": ["Helmet", "Pannier", "Pump", "Saddle", "Lock & chain"],
    "paddling": ["Kayak", "Paddle", "Dry bag", "Life vest", "Spray deck"],
    "running": ["Trail shoes", "Head torch", "Water vest", "Socks", "Cap"],
    "skiing": ["Skis", "Poles", "Goggles", "Gloves", "Wax kit"],
}
MAKERS = {
    "camping": ["Alder", "Birch", "Cedar", "Rowan"],
    "climbing": ["Basalt", "Flint", "Gneiss", "Slate"],
    "cycling": ["Falcon", "Kestrel", "Merlin", "Swift"],
    "paddling": ["Beaver", "Heron", "Otter", "Pike"],
    "running": ["Fox", "Hare", "Ibex", "Lynx"],
    "skiing": ["Drift", "Firn", "Rime", "Sleet"],
}
ACTIONS = {"viewed": 85, "wishlisted": 5, "added_to_cart": 7, "ordered": 3}
SHOPPERS, DAYS = 300, 14
Row = tuple[str, ...]


def products(dice: random.Random) -> Iterator[Row]:
    for department, goods in GOODS.items():
        for number, (good, maker) in enumerate(product(goods, MAKERS[department]), 101):
            sku, price = f"{department[:3].upper()}-{number}", f"{dice.randrange(9, 200)}.90"
            yield sku, f"{maker} {good}", department, maker, price


def activity(dice: random.Random, stock: list[Row]) -> Iterator[Row]:
    """Each shopper has a hobby, and strays from it now and then."""
    now = datetime.now(UTC).replace(microsecond=0)
    for number in range(SHOPPERS):
        hobby = list(GOODS)[number % len(GOODS)]
        shelf = [row for row in stock if row[2] == hobby]
        for what in dice.choices(list(ACTIONS), list(ACTIONS.values()), k=20):
            sku = dice.choice(shelf if dice.random() < 0.85 else stock)[0]
            when = now - timedelta(seconds=dice.randrange(DAYS * 86_400))
            yield f"shopper-{number:03}", when.isoformat(), what, sku


def write(file: Path, header: str, rows: Iterable[Row]) -> None:
    with file.open("x", newline="", encoding="utf-8") as output:
        csv.writer(output, lineterminator="\n").writerows([header.split(","), *rows])


def main(folder: Path) -> None:
    if folder.exists():
        sys.exit(f"{folder} exists. Name a new folder.")
    folder.mkdir(parents=True)
    dice = random.Random(0)
    stock = list(products(dice))
    write(folder / "products.csv", "sku,product_name,department,maker,price", stock)
    write(folder / "activity.csv", "shopper,happened_at,what,sku", activity(dice, stock))


if __name__ == "__main__":
    main(Path(sys.argv[1])) if len(sys.argv) == 2 else sys.exit(__doc__)
