"""The lists that `export` left in Redis, as offers to the ranker."""

import logging
from collections.abc import Sequence
from typing import Annotated

import msgspec
import numpy as np

from freshrank.core.candidates import OFFERED
from freshrank.core.catalog import Catalog
from freshrank.core.lookup import ABSENT
from freshrank.core.wishes import Offers
from freshrank.schemas.messages import MAX_ITEMS, Id, Version
from freshrank.serving.wishes import known_rows

log = logging.getLogger(__name__)


class _Item(msgspec.Struct, gc=False):
    ad: Id
    ctr: Annotated[float, msgspec.Meta(ge=0, le=1)]


class _Exported(msgspec.Struct, gc=False):
    model: str
    items: list[_Item]
    v: Version = 1


_decode = msgspec.json.Decoder(_Exported).decode


class ExportedLists:
    def __init__(self) -> None:
        self._warned = False

    def offers(
        self, queries: int, places: Sequence[int], values: Sequence[bytes | None], catalog: Catalog
    ) -> tuple[Offers | None, dict[int, str]]:
        """Takes some queries' values, in order. Also gives the version that made each list."""
        lists = {
            place: exported
            for place, value in zip(places, values, strict=True)
            if value and (exported := self._read(value))
        }
        if not lists:
            return None, {}
        items = [exported.items[:MAX_ITEMS] for exported in lists.values()]
        rows, sizes = known_rows(catalog.lookup, [[item.ad for item in own] for own in items])
        scores = np.array([item.ctr for own in items for item in own], np.float32)
        known, starts = rows != ABSENT, np.zeros(queries + 1, np.int64)
        starts[1:][list(lists)] = sizes
        origins = np.full(sizes.sum(), OFFERED, np.int32)
        versions = {place: exported.model for place, exported in lists.items()}
        return Offers(np.cumsum(starts), rows[known], scores[known], origins), versions

    def _read(self, value: bytes) -> _Exported | None:
        try:
            return _decode(value)
        except (msgspec.DecodeError, ValueError, RecursionError) as error:
            if not self._warned:
                self._warned = True
                log.warning("Passing over unreadable exported lists (%s). Export again.", error)
            return None
