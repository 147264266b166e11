"""Runs the example shop on this machine. A worker's key goes in FRESHRANK_SERVE_API_KEY."""

import argparse
import os
from pathlib import Path

import uvicorn

from freshrank.serving.client import AsyncClient

from .app import Shop
from .products import read_products

parser = argparse.ArgumentParser("python -m shop", description=__doc__)
parser.add_argument("products", type=Path, help="products.csv, as make_data.py writes it")
parser.add_argument("--freshrank", default="http://127.0.0.1:8080", help="a worker's URL")
parser.add_argument("--port", type=int, default=8000)
given = parser.parse_args()
try:
    products = read_products(given.products)
except (OSError, ValueError) as error:
    parser.error(f"Cannot read {given.products}: {error}")

key = os.environ.get("FRESHRANK_SERVE_API_KEY", "")
shop = Shop(products, AsyncClient(given.freshrank, api_key=key, timeout=3))
uvicorn.run(shop.application(), host="127.0.0.1", port=given.port)
