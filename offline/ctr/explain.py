"""What a fitted model leans on, in words."""

from typing import Any

import numpy as np

from freshrank.core.catalog import Catalog
from freshrank.core.features import id_value
from freshrank.core.linear import term_names
from freshrank.core.profiles import build_profiles
from freshrank.offline.ctr.trainer import Fit
from freshrank.schemas.tables import PROFILE_FIELDS
from freshrank.stores.tables import Dataset, Table

_FEATURES = 30


def explain(fit: Fit, dataset: Dataset, catalog: Catalog) -> dict[str, Any]:
    """The features that move predictions the most over all rows, and each term's spread."""
    census, terms = fit.census, term_names(fit.linear)
    weights, rows = fit.linear.weights[census.used].astype(np.float64), census.rows[1]
    # A term's mean is as good as part of the intercept, so weights are told relative to it.
    totals = np.maximum(np.bincount(census.terms, rows, len(terms)), 1)
    weights -= (np.bincount(census.terms, rows * weights, len(terms)) / totals)[census.terms]
    effects = rows * weights**2
    spreads = np.sqrt(np.bincount(census.terms, effects, len(terms)) / totals)
    words, features = _Words(dataset, catalog), []
    for place in np.argsort(-effects, kind="stable")[:_FEATURES]:
        if (term := terms[census.terms[place]]) and effects[place]:
            values = zip(term, census.values[place].tolist(), strict=False)
            name = " and ".join(f"{field} = {words.value(field, code)}" for field, code in values)
            features.append(
                {"name": name, "weight": weights[place].item(), "rows": int(rows[place])}
            )
    return {
        "features": features,
        "terms": [
            {"name": " x ".join(terms[term]), "spread": spreads[term].item()}
            for term in np.argsort(-spreads, kind="stable")
            if terms[term]
        ],
    }


class _Words:
    def __init__(self, dataset: Dataset, catalog: Catalog) -> None:
        self.dataset, self.catalog = dataset, catalog
        self.profile_values = build_profiles(dataset.profiles.read())[1] if dataset.profiles else {}

    def value(self, field: str, code: int) -> str:
        if field == "hour":
            return f"{code:02}:00 UTC"
        if field in PROFILE_FIELDS:
            return self.profile_values[field][code - 1] if code else "missing"
        if code == 0:
            return "none"
        if field == "price":
            edges = [f"{edge:.4g}" for edge in self.catalog.price_edges]
            low, high = ["0", *edges][code - 1], [*edges, ""][code - 1]
            return f"{low} to {high}" if high else f"over {low}"
        if field in ("category", "brand"):
            key = int(self.catalog.axes[field == "brand"].lookup.keys[code])
            return self.dataset.names[field].get(key) or _given(self.dataset.ads, field, key)
        if field == "ad":
            return _given(self.dataset.ads, field, int(self.catalog.lookup.keys[code - 1]))
        if field in ("slot", "campaign", "advertiser"):
            table = self.dataset.impressions if field == "slot" else self.dataset.ads
            return _unhashed(table, field, code)
        return f"level {code}"


def _given(table: Table | None, column: str, key: int) -> str:
    """The id that a key stands for."""
    for part in table.scan([column, f"{column}_text"]) if table and key < 0 else ():
        if len(rows := np.flatnonzero(part[column].to_numpy() == key)):
            return str(part[f"{column}_text"][rows[0]])
    return str(key)


def _unhashed(table: Table | None, column: str, code: int) -> str:
    for part in table.scan([column]) if table else ():
        for key in part[column].unique().to_pylist():
            if id_value(key) == code:
                return _given(table, column, key)
    return "unknown"
