"""The shop's HTML. Text from the data is escaped here, where it enters a page."""

from collections import defaultdict
from collections.abc import Iterable
from html import escape
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlencode

from starlette.requests import Request
from starlette.responses import FileResponse, HTMLResponse, Response

from .products import Product

_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; frame-ancestors 'none'",
    "Cache-Control": "no-store",
}


class Shelf(NamedTuple):
    answer: str  # the id of freshrank's response
    products: list[Product]


def home(shelf: Shelf | None, products: Iterable[Product]) -> Response:
    links = defaultdict(list)
    for it in products:
        links[it.department].append(f"<li>{_link(it)}</li>")
    departments = "".join(
        f"<section><h2>{escape(name)}</h2><ul>{''.join(items)}</ul></section>"
        for name, items in links.items()
    )
    return _page("Welcome", _shelf("For you", shelf) + departments)


def product(it: Product, shelf: Shelf | None) -> Response:
    offer = _facts(it) + _button("Add to cart", "/cart", sku=it.sku)
    return _page(it.name, offer + _shelf("You may also like", shelf))


def added(it: Product, shelf: Shelf | None) -> Response:
    return _page(f"Added {it.name}", _shelf("Goes well with it", shelf))


def style(_: Request) -> Response:
    return FileResponse(Path(__file__).with_name("style.css"))


def _shelf(heading: str, shelf: Shelf | None) -> str:
    if not shelf:
        return ""
    cards = "".join(
        f"<article>{_link(it, answer=shelf.answer)}{_facts(it)}"
        f"{_button('Not for me', '/dismiss', sku=it.sku, answer=shelf.answer)}</article>"
        for it in shelf.products
    )
    return f'<section><h2>{heading}</h2><div class="shelf">{cards}</div></section>'


def _facts(it: Product) -> str:
    return f"<p>{escape(it.department)} · {it.price:.2f}</p>"


def _link(it: Product, **query: str) -> str:
    return f'<a href="{_url("/product", sku=it.sku, **query)}">{escape(it.name)}</a>'


def _button(label: str, path: str, **query: str) -> str:
    return f'<form method="post" action="{_url(path, **query)}"><button>{label}</button></form>'


def _url(path: str, **query: str) -> str:
    return escape(f"{path}?{urlencode(query)}")


def _page(title: str, body: str) -> Response:
    return HTMLResponse(
        '<!doctype html><html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width">'
        f'<title>{escape(title)}</title><link rel="stylesheet" href="/style.css">'
        '<header><a href="/">The example shop</a></header>'
        f"<main><h1>{escape(title)}</h1>{body}</main></html>",
        headers=_HEADERS,
    )
