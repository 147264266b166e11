"""Reads what requests ask for beyond a user and a count, against one catalog."""

from collections.abc import Sequence

import msgspec
import numpy as np
import pyarrow as pa

from freshrank.core.arrays import HOUR, Floats, Ints, Records
from freshrank.core.catalog import Catalog, price_levels
from freshrank.core.ids import id_key, id_keys
from freshrank.core.lookup import ABSENT, Index, find_all
from freshrank.core.wishes import SESSION, SESSION_EVENT, Wishes, plain_wishes
from freshrank.schemas.messages import Choice, Event, Id, Request
from freshrank.schemas.settings import Settings
from freshrank.stores.decoding import decode_events

# An event with no time may have reached the stream this long before its request.
_SESSION_SECONDS = HOUR // 2
_ANY = Choice()
_encode_lines = msgspec.json.Encoder().encode_lines


class WishReader:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._cards: Records = None
        self._prices = np.zeros(0, np.float32)

    def read(
        self, requests: Sequence[Request], now: int, catalog: Catalog
    ) -> tuple[Wishes, dict[int, str]]:
        """Also gives, by their places, what is wrong with the requests that cannot be served."""
        special = [
            i
            for i, it in enumerate(requests)
            if it.include
            or it.exclude
            or it.events
            or it.max_per_category
            or it.max_per_brand
            or it.candidates is not None
            or it.min_price is not None
            or it.max_price is not None
        ]
        wishes = plain_wishes(len(requests), 1 + len(special))
        wishes.seeds[:] = [id_key(request.id) for request in requests]
        if not special:
            return wishes, {}
        wishes.places[special] = 1 + np.arange(len(special))
        asking, records = [requests[i] for i in special], wishes.records[1:]
        records["limits"] = [(it.max_per_category or 0, it.max_per_brand or 0) for it in asking]
        events, faults = _fill_events(asking, now, self._settings, catalog, records)
        faults |= _fill_prices(asking, catalog, records)
        wishes = wishes._replace(rows=_fill_lists(asking, catalog, records), events=events)
        if records["price_levels"].any():
            wishes = wishes._replace(prices=self._prices_of(catalog))
        return wishes, {special[i]: fault for i, fault in faults.items()}

    def _prices_of(self, catalog: Catalog) -> Floats:
        # A change of price comes with new cards. New details may only be new counts.
        if catalog.cards is not self._cards:
            self._cards, self._prices = catalog.cards, catalog.details["price"].astype(np.float32)
        return self._prices


def _fill_prices(asking: list[Request], catalog: Catalog, records: Records) -> dict[int, str]:
    prices = np.array([(it.min_price, it.max_price) for it in asking], np.float64)
    bounded = ~np.isnan(prices).all(axis=1)
    records["prices"] = prices = np.where(np.isnan(prices), [-np.inf, np.inf], prices)
    records["price_levels"][bounded] = price_levels(prices[bounded], catalog.price_edges)
    crossed = np.flatnonzero(prices[:, 0] > prices[:, 1]).tolist()
    return dict.fromkeys(crossed, "`min_price` is above `max_price`")


def _fill_lists(asking: list[Request], catalog: Catalog, records: Records) -> Ints:
    includes, excludes = (
        [it.include or _ANY for it in asking],
        [it.exclude or _ANY for it in asking],
    )
    categories, brands = (axis.lookup for axis in catalog.axes)
    kinds: list[tuple[Index, list[list[Id] | None]]] = [  # in the order of a wish's lists
        (categories, [it.categories for it in includes]),
        (brands, [it.brands for it in includes]),
        (categories, [it.categories for it in excludes]),
        (brands, [it.brands for it in excludes]),
        (catalog.lookup, [it.ads for it in excludes]),
        (catalog.lookup, list(map(_own_ads, asking))),
    ]
    parts, used = [np.zeros(0, np.int32)], 0
    for which, (index, lists) in enumerate(kinds):
        if given := [i for i, ids in enumerate(lists) if ids is not None]:
            rows, sizes = known_rows(index, [lists[i] or [] for i in given])
            records["starts"][given, which] = used + np.cumsum(sizes) - sizes
            records["sizes"][given, which] = sizes
            parts.append(rows[rows != ABSENT])
            used += len(parts[-1])
    return np.concatenate(parts)


def _own_ads(request: Request) -> list[Id] | None:
    included = (request.include or _ANY).ads
    if included is None or request.candidates is None:
        return request.candidates if included is None else included
    both = np.isin(id_keys(request.candidates)[0], id_keys(included)[0])
    return [ad for ad, kept in zip(request.candidates, both, strict=True) if kept]


def known_rows(index: Index, lists: list[list[Id]]) -> tuple[Ints, Records]:
    """The lists' rows end to end, ABSENT if unknown or repeated; and how many each has left."""
    rows = find_all(index, id_keys([id_ for ids in lists for id_ in ids])[0])
    owners = np.repeat(np.arange(len(lists)), [len(ids) for ids in lists])
    first = np.zeros(len(rows), bool)
    first[np.unique(owners << 32 | rows + 1, return_index=True)[1]] = True
    rows[~first] = ABSENT
    return rows, np.bincount(owners[rows != ABSENT], minlength=len(lists))


def _fill_events(
    asking: list[Request], now: int, settings: Settings, catalog: Catalog, records: Records
) -> tuple[Records, dict[int, str]]:
    """Reads them with the stream's own decoder, a record for each request."""
    having = [i for i, request in enumerate(asking) if request.events]
    if not having:
        return np.zeros(0, SESSION_EVENT), {}
    sessions = [
        [Event(0, **msgspec.structs.asdict(event)) for event in asking[i].events or ()]
        for i in having
    ]
    sent = np.array([asking[i].time or now for i in having], np.int64)
    decoded = decode_events(pa.array(map(_lines, sessions), pa.binary()), sent, settings, catalog)
    bad = {(reject.record, reject.line - 1): reject.reason for reject in reversed(decoded.rejects)}
    untimed = [
        event.time is None
        for record, session in enumerate(sessions)
        for line, event in enumerate(session)
        if (record, line) not in bad
    ]
    events = np.empty(len(untimed), SESSION_EVENT)
    for name in ("category", "brand", "id", "time"):
        events[name] = decoded.actions[name]
    events["behavior"] = decoded.actions["kind"]
    events["since"] = events["time"] - _SESSION_SECONDS * np.array(untimed, np.int64)
    sizes = np.bincount(decoded.records, minlength=len(having))
    records["starts"][having, SESSION] = np.cumsum(sizes) - sizes
    records["sizes"][having, SESSION] = sizes
    return events, {having[at]: f"{why} - at `$.events[{line}]`" for (at, line), why in bad.items()}


def _lines(events: list[Event]) -> bytes:
    return _encode_lines(events).rstrip()
