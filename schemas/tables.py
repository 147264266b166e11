"""The four tables after ingest.

An id column holds the id's 64-bit key (see core/ids.py; NO_ID where it is missing). Its `_text`
twin holds the id itself where it was given as text or is not its own key, and is null otherwise.
"""

from typing import get_args

import pyarrow as pa

from freshrank.schemas.changes import ProfileField


def _id(name: str) -> list[pa.Field]:
    return [pa.field(name, pa.int64(), nullable=False), pa.field(f"{name}_text", pa.string())]


_TIME = pa.field("time", pa.int64(), nullable=False)  # Unix seconds

PROFILE_FIELDS: tuple[str, ...] = get_args(ProfileField)

# `behavior` is a position in the interest.weights setting.
BEHAVIORS = pa.schema(
    [
        *_id("user"),
        _TIME,
        pa.field("behavior", pa.int8()),
        *_id("category"),
        *_id("brand"),
        *_id("ad"),
    ]
)
# `true_ctr` is known only for simulated data.
IMPRESSIONS = pa.schema(
    [
        *_id("user"),
        _TIME,
        *_id("ad"),
        *_id("slot"),
        pa.field("clicked", pa.bool_()),
        pa.field("true_ctr", pa.float32()),
    ]
)
ADS = pa.schema(
    [
        *_id("ad"),
        *_id("category"),
        *_id("brand"),
        *_id("campaign"),
        *_id("advertiser"),
        pa.field("price", pa.float64()),
        pa.field("bid", pa.float64()),
        pa.field("title", pa.string()),
    ]
)
PROFILES = pa.schema([*_id("user"), *(pa.field(name, pa.string()) for name in PROFILE_FIELDS)])
NAMES = pa.schema([pa.field("kind", pa.string()), *_id("id"), pa.field("name", pa.string())])
