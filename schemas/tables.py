"""The four tables after ingest.

An id column holds the id's 64-bit key (see core/ids.py; NO_ID where it is missing). Its `_text`
twin holds the id itself where it was given as text or is not its own key, and is null otherwise.
"""

from typing import get_args

import pyarrow as pa

from freshrank.schemas.changes import ProfileField


def id_fields(name: str) -> list[pa.Field]:
    return [pa.field(name, pa.int64(), nullable=False), pa.field(f"{name}_text", pa.string())]


_TIME = pa.field("time", pa.int64(), nullable=False)  # Unix seconds

PROFILE_FIELDS: tuple[str, ...] = get_args(ProfileField)

# `behavior` is a position in the interest.weights setting.
BEHAVIORS = pa.schema(
    [
        *id_fields("user"),
        _TIME,
        pa.field("behavior", pa.int8()),
        *id_fields("category"),
        *id_fields("brand"),
        *id_fields("ad"),
    ]
)
# `true_ctr` is known only for simulated data.
IMPRESSIONS = pa.schema(
    [
        *id_fields("user"),
        _TIME,
        *id_fields("ad"),
        *id_fields("slot"),
        pa.field("clicked", pa.bool_()),
        pa.field("true_ctr", pa.float32()),
    ]
)
ADS = pa.schema(
    [
        *id_fields("ad"),
        *id_fields("category"),
        *id_fields("brand"),
        *id_fields("campaign"),
        *id_fields("advertiser"),
        pa.field("price", pa.float64()),
        pa.field("bid", pa.float64()),
        pa.field("title", pa.string()),
    ]
)
PROFILES = pa.schema(
    [*id_fields("user"), *(pa.field(name, pa.string()) for name in PROFILE_FIELDS)]
)
NAMES = pa.schema([pa.field("kind", pa.string()), *id_fields("id"), pa.field("name", pa.string())])
