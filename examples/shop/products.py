"""Stands in for the shop's database. freshrank answers with ids, and the shop has the rest."""

import csv
from pathlib import Path

import msgspec


class Product(msgspec.Struct, rename={"name": "product_name"}):
    sku: str
    name: str
    department: str
    price: float


def read_products(file: Path) -> dict[str, Product]:
    with file.open(newline="", encoding="utf-8-sig") as lines:
        rows = [msgspec.convert(row, Product, strict=False) for row in csv.DictReader(lines)]
    return {product.sku: product for product in rows}
