"""Ads, categories and brands by their readable names: searching them, and describing them."""

import math
from typing import Annotated, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Meta, Struct

from freshrank.core.arrays import Ints, Records
from freshrank.core.catalog import MISSING, are_paused
from freshrank.core.ids import id_keys
from freshrank.core.lookup import ABSENT, find_all
from freshrank.core.model import Model, given_ids
from freshrank.schemas.messages import MAX_ID_LENGTH, Id, Ids
from freshrank.schemas.settings import Settings
from freshrank.serving.http import Endpoint
from freshrank.stores.models import LiveModel

Kind = Literal["ad", "category", "brand"]
_AXES: tuple[Kind, Kind] = ("category", "brand")
_SHOWN, _WORDS = 40, 6


class Label(Struct, omit_defaults=True):
    """A category or brand."""

    id: Id
    name: str | None = None


class Thing(Struct, omit_defaults=True):
    """An ad, category or brand."""

    kind: Kind
    id: Id
    name: str | None = None
    category: Label | None = None
    brand: Label | None = None
    price: float | None = None
    ads: Annotated[int | None, Meta(description="How many a category or brand has.")] = None


class SearchQuery(Struct, forbid_unknown_fields=True):
    kind: Kind = "ad"
    q: Annotated[
        str, Meta(max_length=MAX_ID_LENGTH, description="Words of a name, or an exact id.")
    ] = ""


class Found(Struct):
    """The best matches of a search."""

    things: list[Thing]
    total: int
    behaviors: Annotated[list[str], Meta(description="What a user can do, lightest first.")]


class AdsQuery(Struct, forbid_unknown_fields=True):
    ads: Ids


def thing_endpoints(settings: Settings, live: LiveModel) -> list[Endpoint]:
    weights = settings.interest.weights

    def find(query: SearchQuery) -> Found:
        things, total = search(live.current(), query.kind, query.q)
        return Found(things, total, sorted(weights, key=weights.__getitem__))

    def describe(query: AdsQuery) -> list[Thing]:
        model = live.current()
        rows = find_all(model.catalog.lookup, id_keys(query.ads)[0])
        return _ads(model, rows[rows != ABSENT])

    finding, describing = "Search the catalog by name", "Describe those of some ads that are known"
    return [
        Endpoint("GET", "/v1/console/search", find, "admin", finding, SearchQuery, Found),
        Endpoint("POST", "/v1/console/ads", describe, "admin", describing, AdsQuery, list[Thing]),
    ]


def search(model: Model, kind: Kind, text: str) -> tuple[list[Thing], int]:
    """The first matches, and how many there are. An exact id leads, and then the most popular."""
    catalog, words = model.catalog, text.split()[:_WORDS]
    if kind == "ad":
        lookup, rows = catalog.lookup, catalog.popular[~are_paused(catalog, catalog.popular)]
        for word in words:
            matches = _mention(model.ad_labels, word)
            for name, labels in zip(_AXES, model.axis_labels, strict=True):
                matches |= _mention(labels, word)[catalog.cards[name]]
            rows = rows[matches[rows]]
    else:
        axis = _AXES.index(kind)
        lookup, sizes = catalog.axes[axis].lookup, np.diff(catalog.axes[axis].starts)
        rows = np.argsort(-sizes, kind="stable").astype(np.int32)
        rows = rows[rows != MISSING]
        for word in words:
            rows = rows[_mention(model.axis_labels[axis], word)[rows]]
    if words and (exact := find_all(lookup, id_keys([text.strip()])[0]))[0] != ABSENT:
        rows = np.concatenate([exact, rows[rows != exact[0]]])
    first = rows[:_SHOWN]
    if kind == "ad":
        return _ads(model, first), len(rows)
    listed = zip(_labels(model.axis_labels[axis], first), sizes[first].tolist(), strict=True)
    return [Thing(kind, label.id, label.name, ads=size) for label, size in listed], len(rows)


def _mention(labels: pa.Table, word: str) -> Records:
    """By row, whether the word is in the name or, for want of one, in an id that is text."""
    names = labels["name"]
    if labels["id"].type == names.type:
        names = pc.coalesce(names, labels["id"])
    return np.array(pc.match_substring(names, word, ignore_case=True).fill_null(False))


def _labels(labels: pa.Table, rows: Ints) -> list[Label]:
    return list(map(Label, given_ids(labels, rows), labels["name"].take(rows).to_pylist()))


def _ads(model: Model, rows: Ints) -> list[Thing]:
    cards, prices = model.catalog.cards[rows], model.catalog.details["price"][rows].tolist()
    categories, brands = (
        [
            None if row == MISSING else label
            for row, label in zip(cards[name].tolist(), _labels(labels, cards[name]), strict=True)
        ]
        for name, labels in zip(_AXES, model.axis_labels, strict=True)
    )
    columns = zip(_labels(model.ad_labels, rows), categories, brands, prices, strict=True)
    return [
        Thing("ad", ad.id, ad.name, category, brand, None if math.isnan(price) else price)
        for ad, category, brand, price in columns
    ]
