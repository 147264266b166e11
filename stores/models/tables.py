"""The live catalog and profiles as tables again: to archive them, and to look ads up."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct

from freshrank.core.arrays import Ints
from freshrank.core.edits import DESCRIBING, STATUSES, edited_table, gives
from freshrank.core.ids import NO_ID, id_keys
from freshrank.core.lookup import ABSENT, find_all
from freshrank.core.model import Model
from freshrank.schemas.messages import Id
from freshrank.schemas.settings import Settings
from freshrank.schemas.tables import ADS, NAMES, PROFILE_FIELDS, PROFILES
from freshrank.stores.changes.following import Following, ad_edits
from freshrank.stores.models.live import as_trained

_AXES = ("category", "brand")


class AdView(Struct):
    ad: Id
    status: str
    origin: Literal["trained", "added", "unknown"]
    category: Id | None = None
    brand: Id | None = None
    campaign: Id | None = None
    advertiser: Id | None = None
    price: float | None = None
    bid: float | None = None
    title: str | None = None


def live_tables(settings: Settings) -> dict[str, pa.Table]:
    """`ads`, `profiles` and `names`, from the live version and every change so far.

    Paused and removed ads stay, as impressions name them, and the topic goes on stopping them.
    A model holds only the keys of users, campaigns and advertisers, so their text may be null.
    """
    model, (ads, profiles) = as_trained(settings).current(), Following(settings).edits()
    people = edited_table(_profiles_table(model), profiles.rows)
    described = np.any([people[name].is_valid() for name in PROFILE_FIELDS], axis=0)
    tables = {"ads": _ads_table(model, ads.rows), "profiles": people.filter(described)}
    return tables | {"names": _names_table(model)}


def view_ads(settings: Settings, ids: Sequence[Id]) -> Iterator[AdView]:
    model, edits, keys = as_trained(settings).current(), ad_edits(settings), id_keys(ids)[0]
    edited, trained = find_all(edits.lookup, keys), find_all(model.catalog.lookup, keys)
    ads = _ads_table(
        model, edits.rows.take(edited[edited != ABSENT]), np.unique(trained[trained != ABSENT])
    )
    found = {row["ad"]: row for row in ads.to_pylist()}
    for id_, key, edit, row in zip(ids, keys.tolist(), edited, trained, strict=True):
        status = STATUSES[0 if edit == ABSENT else edits.rows["status"][edit].as_py()]
        if key in found:
            origin: Any = "added" if row == ABSENT else "trained"
            fields = {name: _spelt(found[key], name) for name in AdView.__struct_fields__[3:]}
            yield AdView(_spelt(found[key], "ad"), status, origin, **fields)
        else:
            yield AdView(id_, status, "unknown")


def _spelt(row: dict[str, Any], name: str) -> Any:
    return row.get(f"{name}_text") or (None if row[name] == NO_ID else row[name])


def _id_columns(name: str, keys: Any, labels: pa.Table | None = None) -> dict[str, Any]:
    texts = pa.nulls(len(keys), pa.string())
    if labels is not None:
        is_mixed, was_text = "integer" in labels.column_names, pa.types.is_string(labels["id"].type)
        is_text = ~labels["integer"].to_numpy() if is_mixed else was_text
        texts = pc.if_else(is_text | (keys < 0), labels["id"].cast(pa.string()), None)
    return {name: keys, f"{name}_text": texts}


def _ads_table(model: Model, edits: pa.Table, only: Ints | None = None) -> pa.Table:
    """The catalog, or `only` some of its rows, with the edits and the ads that they add."""
    catalog, chosen = model.catalog, slice(None) if only is None else only
    ad_labels = model.ad_labels if only is None else model.ad_labels.take(only)
    details = catalog.details[chosen]
    columns = _id_columns("ad", catalog.lookup.keys[chosen], ad_labels)
    for name, axis, labels in zip(_AXES, catalog.axes, model.axis_labels, strict=True):
        rows = catalog.cards[name][chosen]
        columns |= _id_columns(name, axis.lookup.keys[rows], labels.drop_columns("name").take(rows))
    for name in ("campaign", "advertiser"):
        columns |= _id_columns(name, details[name])
    for name in ("price", "bid"):
        columns[name] = pa.array(details[name], mask=np.isnan(details[name]))
    trained = pa.table(columns | {"title": ad_labels["name"]}, schema=ADS)
    known = find_all(catalog.lookup, edits["ad"].to_numpy()) != ABSENT
    return edited_table(trained, edits.filter(known | gives(edits, *DESCRIBING)))


def _profiles_table(model: Model) -> pa.Table:
    columns = _id_columns("user", model.profiles.lookup.keys)
    for name, codes in zip(PROFILE_FIELDS, model.profiles.codes[:-1].T, strict=True):
        columns[name] = pa.array([None, *model.profile_values[name]], pa.string()).take(codes)
    return pa.table(columns, schema=PROFILES)


def _names_table(model: Model) -> pa.Table:
    parts = []
    for kind, axis, labels in zip(_AXES, model.catalog.axes, model.axis_labels, strict=True):
        columns = _id_columns("id", axis.lookup.keys, labels)
        columns |= {"kind": pa.repeat(kind, len(labels)), "name": labels["name"]}
        parts.append(pa.table(columns, schema=NAMES).filter(labels["name"].is_valid()))
    return pa.concat_tables(parts)
