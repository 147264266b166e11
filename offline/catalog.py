"""The catalog of a dataset, its labels, and the order of its ads when no click tells."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from freshrank.core.arrays import Floats, Ints, Longs
from freshrank.core.catalog import MISSING, Catalog, build_catalog, order_ads
from freshrank.core.ids import NO_ID
from freshrank.core.lookup import ABSENT, find_all, group_rows
from freshrank.core.profiles import SEGMENTS
from freshrank.core.relisting import are_integers
from freshrank.offline.survey import Survey
from freshrank.schemas.errors import UserError
from freshrank.schemas.tables import ADS
from freshrank.stores.tables import Dataset, labels

AXES = ("category", "brand")
_SEGMENT_ADS = 100
_SEGMENT_CHOICE = 20_000  # a segment's ads come from this many of the most popular
_SEGMENT_PRIOR = 5.0  # users at the overall rate that are mixed into a segment's
# Each further ad of one category, or brand, counts this much less in a popular list.
_REPEAT_PENALTY = 1.5


class Labelled(NamedTuple):
    catalog: Catalog
    ad_labels: pa.Table
    axis_labels: tuple[pa.Table, pa.Table]


def ads_from_logs(logs: list[Survey]) -> pa.Table:
    """An ADS table of the ads that events and impressions name."""
    named = [log.keys["ad"].drop_columns("events") for log in logs]
    rows = pa.concat_tables(named, promote_options="default")
    if not len(rows):
        raise UserError(
            "There is nothing to recommend: the folder has no ad_feature table, and no event names "
            "an ad. Add the table, or name its file with --set data.ads.file=NAME."
        )
    rows = rows.take(np.unique(rows["ad"].to_numpy(), return_index=True)[1])
    columns = []
    for field in ADS:
        known = field.name in rows.column_names
        column = rows[field.name] if known else pa.nulls(len(rows), field.type)
        columns.append(column if field.nullable else column.fill_null(NO_ID))
    return pa.table(columns, schema=ADS)


def labelled_catalog(dataset: Dataset, ads: pa.Table, behavior: Survey | None) -> Labelled:
    ads = ads.sort_by([(name, "ascending") for name in (*AXES, "ad")])
    sources = [[ads, behavior.keys[name]] if behavior else [ads] for name in AXES]
    category, brand = (
        tables[-1][name].to_numpy() for name, tables in zip(AXES, sources, strict=True)
    )
    catalog = build_catalog(ads, (category, brand))
    axis_labels = [
        _axis_labels(name, axis.lookup.keys, tables, dataset)
        for name, axis, tables in zip(AXES, catalog.axes, sources, strict=True)
    ]
    titles = ads["title"]
    if named := dataset.ad_names:
        titles = pc.coalesce(titles, named["name"].take(pc.index_in(ads["ad"], named["id"])))
    ad_labels = _labelled(ads, "ad", titles, dataset)
    return Labelled(catalog, ad_labels, (axis_labels[0], axis_labels[1]))


def _axis_labels(name: str, keys: Longs, tables: list[pa.Table], dataset: Dataset) -> pa.Table:
    text = f"{name}_text"
    spelt = pa.concat_tables(
        [table.select([name, text]) for table in tables], promote_options="default"
    ).drop_null()
    rows = pa.table({name: keys, text: spelt[text].take(pc.index_in(keys, spelt[name]))})
    readable = pa.array(map(dataset.names[name].get, keys.tolist()), pa.string())
    return _labelled(rows, name, readable, dataset)


def _labelled(rows: pa.Table, column: str, names: pa.Array, dataset: Dataset) -> pa.Table:
    """In a file's column, one id in text makes them all text. In messages each keeps its type."""
    table = pa.table({"id": labels(rows, column), "name": names})
    if dataset.typed_ids and pa.types.is_string(table["id"].type):
        integers = pc.and_(table["id"].is_valid(), are_integers(rows[f"{column}_text"]))
        if pc.any(integers).as_py():
            return table.append_column("integer", integers)
    return table


def browsing_quality(catalog: Catalog, holders: list[Floats], behavior: Survey | None) -> Floats:
    """How much browsing each ad draws, on a log scale: its own, its category's and its brand's.

    `holders` counts, by axis and row, the users who are interested.
    """
    quality = np.zeros(len(catalog.cards), np.float32)
    if behavior:
        rows = find_all(catalog.lookup, behavior.keys["ad"]["ad"].to_numpy())
        events = behavior.keys["ad"]["events"].to_numpy()
        quality[rows[rows != ABSENT]] = np.log1p(events[rows != ABSENT])
    for name, users in zip(AXES, holders, strict=True):
        quality += np.log1p(users)[catalog.cards[name]]
    return quality


def _varied(catalog: Catalog, ads: Ints, quality: Floats) -> Ints:
    """`ads` in falling order of quality, less a penalty for each better ad of the same kind."""
    order = np.argsort(-quality, kind="stable")
    ads, worth = ads[order], quality[order].astype(np.float64)
    for name in AXES:
        rows = catalog.cards[name][ads]
        starts, members = group_rows(rows, int(rows.max()) + 1)
        before = np.empty(len(ads))
        before[members] = np.arange(len(ads)) - starts[rows[members]]
        worth -= _REPEAT_PENALTY * np.log2(1 + before) * (rows != MISSING)
    return ads[np.argsort(-worth, kind="stable")]


def order_by_browsing(catalog: Catalog, quality: Floats, fans: list[tuple[Ints, Ints]]) -> Catalog:
    """Orders every list, and gives everyone and each segment a varied list of popular ads.

    `fans` has, by axis, a segment and a row for each interest of a sample of users.
    """
    popular = _varied(catalog, np.arange(len(quality), dtype=np.int32), quality)
    choice = popular[:_SEGMENT_CHOICE]
    segment_ads = np.full((SEGMENTS, _SEGMENT_ADS), ABSENT, np.int32)
    for segment in np.unique(np.concatenate([segments for segments, _ in fans])):
        worth = quality[choice]
        for name, axis, (segments, rows) in zip(AXES, catalog.axes, fans, strict=True):
            inside, size = segments == segment, len(axis.lookup.keys)
            expected = np.bincount(rows, minlength=size) * inside.sum() / max(len(rows), 1)
            found = np.bincount(rows[inside], minlength=size)
            lift = np.log((found + _SEGMENT_PRIOR) / (expected + _SEGMENT_PRIOR))
            worth = worth + lift[catalog.cards[name][choice]]
        best = _varied(catalog, choice, worth)[:_SEGMENT_ADS]
        segment_ads[segment, : len(best)] = best
    return order_ads(catalog, quality)._replace(popular=popular, segment_ads=segment_ads)
