"""The learner's files, beside the model versions.

Each start of a learner, and each switch of model, opens a run with a higher number than any
before. A run writes only its own files and readers take only the highest run's, so a second copy
of the job, or one that was thought dead, can spoil nothing.
"""

import re
import time
from typing import Literal

import msgspec
import numpy as np
from pyarrow import fs
from xxhash import xxh3_64_digest

from freshrank.core.arrays import Longs
from freshrank.schemas.errors import UserError
from freshrank.schemas.learning import SILENT_SECONDS, Status
from freshrank.schemas.settings import Settings
from freshrank.stores.files import locate, read_file, replace_file, storage_errors, without_login
from freshrank.stores.learnt.updates import Update

_NAME = re.compile(r"([0-9]{1,19})\.(checkpoint|json)")
_SUM_BYTES = 8
Sums = dict[str, list[list[int]]]  # by arm label: see core/experiments.py


class DamagedCheckpoint(UserError):
    """It fails its checksum, or has another release's format."""


class Knowledge(msgspec.Struct, frozen=True, kw_only=True):
    """What a learner needs, beside the weights and counts, to go on where it was."""

    squares: bytes  # float32, one for each change
    score: bytes  # SCORE
    counts_from: int  # the end of the model's training data
    earliest: int  # the time of the earliest impression in the ads' counts
    joins: dict[str, int]
    arms: Sums
    seen: dict[str, bytes]  # by experiment: its bitset of users


class Checkpoint(msgspec.Struct, frozen=True, kw_only=True):
    v: Literal[1] = 1
    whole: Update  # every change and count, as of the update with its number
    knowledge: Knowledge
    next_update: int  # an offset in `learnt` that no later update lies before
    offsets: dict[str, int]  # by lane: all before it is learnt
    rebuild_from: dict[str, int]  # by lane: where the records in the join table begin


class _Notice(msgspec.Struct):
    v: Literal[1]
    status: Status
    arms: Sums


class Checkpoints:
    def __init__(self, settings: Settings) -> None:
        # Offsets belong to one set of topics, while several sets may share their models.
        folder = f"learning-{settings.kafka.topic_prefix}"
        self._files, root = locate(settings.models_uri)
        self._root, self._made = f"{root}/{folder}", False
        self.place = without_login(f"{settings.models_uri}/{folder}")

    def latest_run(self) -> int:
        """0 if there has been none."""
        return self._latest("checkpoint")

    def new_run(self) -> int:
        # The clock keeps numbers rising after the folder is deleted, and those of two copies apart.
        return max(time.time_ns() // 1000, self.latest_run() + 1)

    def read(self) -> Checkpoint | None:
        content = self._read_latest("checkpoint")
        if content is None:
            return None
        body = memoryview(content)[_SUM_BYTES:]
        try:
            if xxh3_64_digest(body) != content[:_SUM_BYTES]:
                raise ValueError("its checksum is wrong")
            return msgspec.msgpack.decode(body, type=Checkpoint)
        except (msgspec.DecodeError, ValueError) as error:
            raise DamagedCheckpoint(
                f"The checkpoint in {self.place} is damaged: {error}."
            ) from None

    def write(self, checkpoint: Checkpoint) -> None:
        body = msgspec.msgpack.encode(checkpoint)
        self._write(f"{checkpoint.whole.run}.checkpoint", xxh3_64_digest(body) + body)

    def write_status(self, run: int, status: Status, arms: Sums) -> None:
        self._write(f"{run}.json", msgspec.json.encode(_Notice(1, status, arms)))

    def read_status(self) -> tuple[Status, Sums] | None:
        content = self._read_latest("json")
        try:
            notice = msgspec.json.decode(content, type=_Notice) if content is not None else None
        except msgspec.DecodeError as error:
            raise DamagedCheckpoint(
                f"The status in {self.place} is damaged: {error}. `freshrank stream` renews it."
            ) from None
        return (notice.status, notice.arms) if notice else None

    def drop_before(self, run: int) -> None:
        """Deletes the files of earlier runs, and the drafts that a crash left."""
        with storage_errors(self.place):
            for name in self._names():
                match = _NAME.fullmatch(name)
                if int(match[1]) < run if match else name.startswith(".draft-"):
                    self._files.delete_file(f"{self._root}/{name}")

    def _names(self) -> list[str]:
        with storage_errors(self.place):
            found = self._files.get_file_info(fs.FileSelector(self._root, allow_not_found=True))
        return [entry.base_name for entry in found]

    def _latest(self, kind: str) -> int:
        matches = map(_NAME.fullmatch, self._names())
        return max((int(match[1]) for match in matches if match and match[2] == kind), default=0)

    def _read_latest(self, kind: str) -> bytes | None:
        with storage_errors(self.place):
            while run := self._latest(kind):
                try:
                    return read_file(self._files, f"{self._root}/{run}.{kind}")
                except FileNotFoundError:
                    if self._latest(kind) == run:  # or else a new run has just replaced it
                        raise
        return None

    def _write(self, name: str, content: bytes) -> None:
        with storage_errors(self.place):
            if not self._made:
                self._files.create_dir(self._root)
                self._made = True
            replace_file(self._files, f"{self._root}/{name}", content)


def read_status(settings: Settings) -> Status | None:
    """None if no learner has run. It needs no Kafka."""
    found = Checkpoints(settings).read_status()
    if found and time.time() - found[0].updated > SILENT_SECONDS:
        return msgspec.structs.replace(found[0], running=False)
    return found[0] if found else None


def read_arms(settings: Settings) -> dict[str, Longs]:
    """By arm label, the sums of core/experiments.py."""
    found = Checkpoints(settings).read_status()
    return {label: np.array(sums, np.int64) for label, sums in found[1].items()} if found else {}
