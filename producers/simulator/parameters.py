"""What defines a simulated world, and `simulation.json`, which records it."""

from pathlib import Path
from typing import Literal, Self

import msgspec
import numpy as np

from freshrank.schemas.errors import UserError

MANIFEST = "simulation.json"
# Raise this whenever the same parameters would give another world.
VERSION = 1

FULL_USERS = 1_141_729
FULL_ADS = 846_811
EVENTS_PER_USER = 636.0
_LIMITS = {
    "users": (1, 5_000_000),
    "ads": (100, 5_000_000),
    "events_per_user": (1, 5_000),
    "seed": (0, 2**63 - 1),
}

Format = Literal["csv", "csv.gz", "parquet"]


def usual_ads(users: int) -> int:
    """A catalog that grows more slowly than its audience, up to the real one."""
    share = min(max(users, 100), FULL_USERS) / FULL_USERS
    return round(FULL_ADS * float(share**0.8))


class Parameters(msgspec.Struct, frozen=True, kw_only=True):
    users: int
    ads: int
    seed: int = 0
    events_per_user: float = EVENTS_PER_USER
    string_ids: bool = False

    def __post_init__(self) -> None:
        for name, (least, most) in _LIMITS.items():
            if not least <= (value := getattr(self, name)) <= most:
                option = name.replace("_", "-")
                raise UserError(f"--{option} must be from {least:,} to {most:,}, not {value:,}.")

    def random(self, purpose: str, part: int = 0) -> np.random.Generator:
        """A stream of its own for each purpose, so that the order of work changes nothing."""
        return np.random.default_rng([*purpose.encode(), part, self.seed])


class Manifest(msgspec.Struct, frozen=True, kw_only=True):
    version: int = VERSION
    parameters: Parameters
    format: Format
    rows: dict[str, int]  # by table
    files: dict[str, str]  # XXH3-64 of each file, which tells ours from anyone else's

    @classmethod
    def read(cls, directory: Path) -> Self:
        path = directory / MANIFEST
        try:
            return msgspec.json.decode(path.read_bytes(), type=cls)
        except (OSError, msgspec.DecodeError) as error:
            raise UserError(
                f"Cannot read {path} as the record of a simulation ({error}). "
                "Run `freshrank simulate` on a new folder."
            ) from None
