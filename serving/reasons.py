"""Why each ad of a list was recommended: its source, and what makes up its logit."""

import numpy as np

from freshrank.core.arrays import Records
from freshrank.core.candidates import EXPLORED, FILLER, OFFERED, OWN
from freshrank.core.linear import term_names, weight_indices
from freshrank.core.model import Model
from freshrank.core.ranking import Ranked
from freshrank.core.taste import ORIGINS, POPULAR
from freshrank.schemas.messages import Contribution, Reasons

_LARGEST = 6
_DIGITS = 6
_SOURCES = {FILLER: "filter", OWN: "candidates", OFFERED: "exported", EXPLORED: "exploration"}


def explain(model: Model, ranked: Ranked, items: Records, rates: Records) -> list[Reasons]:
    """Reasons for some of the ranked `items`, whose `ctr` are `rates`."""
    logits, origins = np.log(rates / (1 - rates)), ranked.origins[items]
    names, parts = _parts(model, ranked.fields[items], logits, origins == OFFERED)
    largest = np.argsort(-np.abs(parts), axis=1, kind="stable")[:, :_LARGEST]
    values = np.take_along_axis(parts, largest, axis=1).round(_DIGITS)
    others = (logits - values.sum(axis=1)).round(_DIGITS) + 0.0  # no negative zero
    columns = (column.tolist() for column in (origins, largest, values, others))
    return [
        Reasons(
            _source(origin, model),
            [Contribution(names[at], value) for at, value in zip(places, own, strict=True) if value]
            + [Contribution("other", other)],
        )
        for origin, places, own, other in zip(*columns, strict=True)
    ]


def _parts(
    model: Model, fields: Records, logits: Records, exported: Records
) -> tuple[list[str], Records]:
    """Names, and by item what each adds. An exported score cannot be taken apart."""
    names, parts = ["interest"], logits[:, None]
    if model.predicts_clicks:
        names = [" x ".join(term) or "base" for term in term_names(model.linear)]
        parts = model.linear.weights[weight_indices(model.linear, fields)].astype(np.float64)
        if model.reranker:
            names.append(model.reranker.name)
            parts = np.column_stack([parts, logits - parts.sum(axis=1)])
    return [*names, "exported"], np.column_stack([parts * ~exported[:, None], logits * exported])


def _source(origin: int, model: Model) -> str:
    if origin in _SOURCES:
        return _SOURCES[origin]
    name = (*ORIGINS, *model.sources)[origin >> 1]
    return name if origin >> 1 <= POPULAR else f"{name}:{('category', 'brand')[origin & 1]}"
