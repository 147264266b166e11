"""The names of our Redis keys. docs/formats.md says what each holds.

Users are spread over shards. All of a shard's keys carry one hash tag, so that one script can
change them together, on a cluster too. Users' text never becomes part of a name.
"""

import functools
import itertools
from binascii import crc_hqx
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from freshrank.schemas.settings import Settings

_SLOTS = 16_384
_SPREAD = np.uint64(0xC2B2AE3D27D4EB4F)


@functools.cache
def _tags(shards: int) -> list[str]:
    """Tags whose cluster slots are evenly spaced, so that the nodes fill evenly."""
    wanted = {shard * _SLOTS // shards // 4: shard for shard in range(shards)}
    tags = [""] * shards
    for number in itertools.count():
        if not wanted:
            break
        shard = wanted.pop(crc_hqx(b"%d" % number, 0) % _SLOTS // 4, None)
        if shard is not None:
            tags[shard] = str(number)
    return tags


class Keys:
    def __init__(self, settings: Settings) -> None:
        self.shards = settings.redis.shards
        self.pattern = f"{settings.redis.key_prefix}:{{*}}:"
        self._stems = [self.pattern.replace("*", tag).encode() for tag in _tags(self.shards)]

    def shards_of(self, users: NDArray[np.int64]) -> NDArray[np.int32]:
        return ((users.view(np.uint64) * _SPREAD >> 32) * self.shards >> 32).astype(np.int32)

    def shard_of(self, user: int) -> int:
        return int(self.shards_of(np.array([user], np.int64))[0])

    def states(self, users: NDArray[np.int64]) -> list[bytes]:
        return self._by_user(b"%bu:%d", users)

    def tops(self, users: NDArray[np.int64]) -> list[bytes]:
        return self._by_user(b"%btop:%d", users)

    def top(self, user: int) -> bytes:
        return self.tops(np.array([user], np.int64))[0]

    def ledger(self, shard: int) -> bytes:
        return self._stems[shard] + b"ledger"

    def erased(self, shard: int) -> bytes:
        return self._stems[shard] + b"erased"

    def names(self, keys: Iterable[int]) -> list[bytes]:
        return [b"%bname:%d" % (self._stems[0], key) for key in keys]

    @property
    def timings(self) -> bytes:
        return self._stems[0] + b"timings"

    @property
    def pulse(self) -> bytes:
        return self._stems[0] + b"pulse"

    def _by_user(self, form: bytes, users: NDArray[np.int64]) -> list[bytes]:
        stems, shards = self._stems, self.shards_of(users).tolist()
        return [
            form % (stems[shard], user) for shard, user in zip(shards, users.tolist(), strict=True)
        ]
