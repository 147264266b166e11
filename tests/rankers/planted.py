"""Examples whose clicks follow an interaction for which the regression has no term."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from freshrank.core.features import FIELDS
from freshrank.core.reranking import Shortlist, new_recent
from freshrank.offline.ctr.examples import FIELD_COLUMNS, RECENT
from freshrank.offline.ctr.learn import blank_model
from freshrank.offline.ctr.shards import in_memory, new_shard
from freshrank.offline.ctr.shortlists import logits_of
from freshrank.offline.ctr.trainer import fit
from freshrank.offline.rankers.rows import Rows
from freshrank.schemas.settings.ctr import CtrSettings

REQUESTS, ADS_EACH = 3000, 4
VALIDATION, TEST = 2100, 2400  # the first request of each period
SLOT, CATEGORY, PRICE, AD, ACTIVITY = map(
    FIELDS.index, ("slot", "category", "price", "ad", "activity")
)


class Planted(NamedTuple):
    training: Rows
    served: object  # the final regression
    known: Shortlist  # the rows before the test period
    known_clicks: np.ndarray
    test: Shortlist
    clicked: np.ndarray


def slot_suits_category(fields, _):
    """Each slot suits half of the categories, so neither field says anything alone."""
    return (fields[:, SLOT] + fields[:, CATEGORY]) % 2 == 0


def follows_latest_category(fields, steps):
    """Only the order of the user's events tells this."""
    return (steps[:, 0, 0, 0] + fields[:, CATEGORY]) % 2 == 0


def plant(folder, rule):
    random, size = np.random.default_rng(0), REQUESTS * ADS_EACH
    request = np.arange(size, dtype=np.int32) // ADS_EACH
    fields = np.zeros((size, len(FIELDS)), np.int32)
    fields[:, SLOT] = random.integers(1_000_001, 1_000_003, REQUESTS)[request]
    fields[:, ACTIVITY] = random.integers(10, size=REQUESTS)[request]
    for field, values in ((CATEGORY, 4), (PRICE, 20), (AD, 150)):
        fields[:, field] = 1 + random.integers(values, size=size)
    recent = new_recent(REQUESTS)
    recent[:, 0, :4, 0] = random.permuted(np.tile(np.arange(1, 5), (REQUESTS, 1)), axis=1)
    recent[:, 0, :4, 1] = 1 + np.arange(4)
    chance = np.where(rule(fields, recent[request]), 0.5, 0.1) * (1.2 - fields[:, PRICE] / 50)
    clicked = random.random(size) < chance

    known, blank = TEST * ADS_EACH, blank_model("full", size, 0.3)
    shard = new_shard(0, blank, fields[:known], clicked[:known], VALIDATION * ADS_EACH)
    fitted = fit(in_memory([shard]), blank, CtrSettings(), 0)
    columns = {"user": request.astype(np.int64), "time": request, "clicked": clicked}
    columns |= dict(zip(FIELD_COLUMNS, fields.T, strict=True))
    columns[RECENT.name] = pa.array([each.tobytes() for each in recent[request]], RECENT.type)
    table, files = pa.table(columns)[:known], []
    # The last file has no validation rows, and the one before it nothing else.
    owner = np.where(request[:known] % 2, 0, np.where(request[:known] < VALIDATION, 2, 1))
    for number in range(3):
        files.append(str(folder / f"{number}.parquet"))
        pq.write_table(table.filter(owner == number), files[-1])
    logits = logits_of(fitted.linear, fields)
    before, after = (
        Shortlist(fields[part], request[part], logits[part], recent)
        for part in (slice(known), slice(known, None))
    )
    training = Rows(files, 0, VALIDATION, fitted.early)
    return Planted(training, fitted.linear, before, clicked[:known], after, clicked[known:])
