"""Checks Redis against Kafka, mends what can be mended, and names what is gone."""

import logging
import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from kafka.errors import StaleMetadata

from freshrank.schemas.errors import UserError
from freshrank.schemas.messages import DeadLetter, Erasure, Resent
from freshrank.schemas.settings import Settings
from freshrank.stores import kafka
from freshrank.stores.dead_letters import mended_lines
from freshrank.stores.erasures import apply_erasure
from freshrank.stores.ledger import APPLIED, RETIRED, Ledger, Ledgers, totals
from freshrank.stores.notices import read_notices
from freshrank.stores.position import Position
from freshrank.stores.redis_client import Client, connect, primaries
from freshrank.stores.timings import Timings
from freshrank.stores.user_states import UserStates

log = logging.getLogger(__name__)

# Spark would report a full Redis only after four tries, each in a new Python process.
_FAILS_WHEN_FULL = "#!lua\nreturn 1"


class LossError(UserError):
    """Kafka no longer has records that Redis needs."""


@dataclass(frozen=True)
class Standing:
    positions: list[Position]
    counts: Mapping[str, int]
    reopened: bool  # some shard had no ledger, and starts from nothing

    @property
    def lag(self) -> int:
        return sum(position.lag for position in self.positions)


@contextmanager
def reconciler(settings: Settings) -> Iterator["Reconciler"]:
    with ExitStack() as clients:
        yield Reconciler(settings, clients)


def _ahead_of(positions: Sequence[Position]) -> Callable[[DeadLetter | Resent], bool]:
    starts = {(it.topic.id, n): at for it in positions for n, at in enumerate(it.applied)}
    return lambda line: line.offset >= starts.get((line.topic_id, line.partition), math.inf)


def _by_lane(positions: Sequence[Position]) -> dict[str, int]:
    return {it.lane(n): at for it in positions for n, at in enumerate(it.applied)}


class Reconciler:
    def __init__(self, settings: Settings, clients: ExitStack) -> None:
        self._settings, self._clients = settings, clients
        self._admin = clients.enter_context(kafka.admin(settings))
        kafka.create_missing(self._admin, settings)
        self._redis = clients.enter_context(closing(connect(settings)))
        self.ledgers, self.timings = Ledgers(self._redis, settings), Timings(self._redis, settings)
        self._checked: Sequence[Ledger] = ()  # those that the latest positions came from

    @cached_property
    def _reader(self) -> Any:
        return self._clients.enter_context(closing(kafka.prober(self._settings)))

    def check(self, accept_loss: bool = False) -> Standing:
        limited = self._limited_servers()
        ledgers = self.ledgers.read()
        if closed := not all(ledger.is_open for ledger in ledgers):
            ledgers = self.ledgers.wipe()
        erasures, *topics = self._topics("erasures", *kafka.STREAMED)
        self._apply_erasures(erasures, ledgers)
        positions = [Position.of(topic, ledgers) for topic in topics]
        if losses := list(self._losses(ledgers, positions, accept_loss)):
            listed = "".join(f"\n  - {loss}" for loss in losses)
            if not accept_loss:
                raise LossError(
                    f"Kafka no longer has records that the state in Redis needs:{listed}\n"
                    "To go on with the state that Redis has, and without those records, run "
                    "`freshrank stream --accept-loss`. To start again from what Kafka has, add "
                    "--rebuild."
                )
            log.warning("Going on without these records:%s", listed)
            ledgers = self.ledgers.read()
            positions = [Position.of(topic, ledgers) for topic in self._topics(*kafka.STREAMED)]
        self._note_lanes(ledgers, positions)
        self._checked = ledgers
        standing = Standing(positions, totals(ledgers), closed)
        for server in limited if standing.lag else ():
            server.eval(_FAILS_WHEN_FULL, 0)
        return standing

    def reaches(self, position: Position, offsets: Mapping[int, int]) -> bool:
        """Whether every record before the offsets, by partition, has been applied."""
        return not any(
            kafka.has_records(self._reader, position.topic.name, partition, applied, end)
            for partition, applied in enumerate(position.applied)
            if applied < (end := min(offsets.get(partition, 0), position.topic.end[partition]))
        )

    def resent_ahead(self, positions: Sequence[Position]) -> list[Resent]:
        """The resent lines that a query from the latest check's positions will read, sorted.

        The ledgers note how many marks lie behind them, so that no later start reads those.
        """
        [topic] = self._topics("resent")
        start = max(topic.first[0], min(it.reached("resent", topic.id) for it in self._checked))
        unread = replace(topic, first=[start, *topic.first[1:]])
        if unread.first == unread.end:
            return []
        ahead, passed, is_ahead = set(), topic.end[0], _ahead_of(positions)
        for offset, mark in read_notices(self._reader, unread, Resent):
            if is_ahead(mark):
                ahead.add(mark)
                passed = min(passed, offset)
        self.ledgers.pass_resent(f"{topic.id}:{passed}", _by_lane(positions))
        return sorted(ahead)

    def void_ahead(self, positions: Sequence[Position]) -> list[Resent]:
        """The lines that such a query must pass over, as only a resent copy may count. Sorted."""
        resent = set(self.resent_ahead(positions))
        mended = self._mended_ahead(positions)
        if waiting := len(mended - resent):
            cure = "To count them, run `freshrank dead-letters resend`."
            log.warning("These settings accept %s lines that were refused. %s", waiting, cure)
        return sorted(resent | mended)

    def _mended_ahead(self, positions: Sequence[Position]) -> set[Resent]:
        """Letters are read only for new ledgers, or after the behaviours' names have changed."""
        behaviors = ",".join(sorted(self._settings.interest.behavior_codes()))
        if all(it.fields.get("behaviors") == behaviors for it in self._checked):
            return set()
        [topic] = self._topics("dead-letters")
        if topic.first != topic.end and (
            mended := mended_lines(self._settings, topic, _ahead_of(positions))
        ):
            return mended
        self.ledgers.note_behaviors(behaviors, _by_lane(positions))
        return set()

    def expired(self) -> list[str]:
        """What retention has deleted, applied or not."""
        return [
            f"{topic.name} partition {partition}, offsets 0 to {first - 1}"
            for topic in self._topics(*kafka.STREAMED)
            for partition, first in enumerate(topic.first)
            if first
        ]

    def _topics(self, *names: str) -> list[kafka.TopicInfo]:
        return kafka.our_topics(self._admin, self._settings, *names)

    def _note_lanes(self, ledgers: Sequence[Ledger], positions: Sequence[Position]) -> None:
        """Without this, a topic could be recreated unnoticed before its first record is applied."""
        lanes = [it.lane(partition) for it in positions for partition in range(len(it.applied))]
        if new := [it for it in lanes if all(APPLIED + it not in own.fields for own in ledgers)]:
            self.ledgers.note_lanes(new)

    def _limited_servers(self) -> list[Client]:
        """The primaries that have a memory limit. Refuses any that would evict to keep it."""
        limited = []
        for server in primaries(self._redis):
            memory = server.info("memory")
            if memory.get("maxmemory") and memory.get("maxmemory_policy") != "noeviction":
                raise UserError(
                    f"Redis has maxmemory-policy {memory['maxmemory_policy']}, so it would drop "
                    "users' states unnoticed when full. Set maxmemory-policy to noeviction."
                )
            if memory.get("maxmemory"):
                limited.append(server)
        return limited

    def _apply_erasures(self, topic: kafka.TopicInfo, ledgers: Sequence[Ledger]) -> None:
        start = min(ledger.reached("erasures", topic.id) for ledger in ledgers)
        if start == topic.end[0]:
            return
        states, erased = UserStates(self._redis, self._settings), Counter[int]()
        unread = replace(topic, first=[max(start, topic.first[0])], end=topic.end[:1])
        if unread.first != unread.end:  # or else no reader need connect
            for _, erasure in read_notices(self._reader, unread, Erasure):
                apply_erasure(states, erasure)
                erased[states.keys.shard_of(erasure.user_key)] += 1
        self.ledgers.open(ledgers, f"{topic.id}:{topic.end[0]}", erased)

    def _losses(
        self, ledgers: Sequence[Ledger], positions: Sequence[Position], accept: bool
    ) -> Iterator[str]:
        """Describes each loss and, if they are accepted, moves the ledgers past it."""
        furthest: dict[str, int] = {}
        for ledger in ledgers:
            for lane, offset in ledger.numbers(APPLIED).items():
                if offset != RETIRED:
                    furthest[lane] = max(offset, furthest.get(lane, 0))
        for position in positions:
            topic = position.topic
            for partition, applied in enumerate(position.applied):
                lane, where = position.lane(partition), f"{topic.name} partition {partition}"
                first, end, read = (
                    topic.first[partition],
                    topic.end[partition],
                    furthest.pop(lane, 0),
                )
                if applied < first:
                    yield f"{where}: offsets {applied} to {first - 1} were deleted unapplied"
                    if accept:
                        self.ledgers.skip_to(lane, first)
                if read > end:
                    yield f"{where}: offsets {end} to {read - 1} were applied, then lost by Kafka"
                    if accept:
                        self.ledgers.rewind_to(lane, end)
        for lane in sorted(furthest):
            name, topic_id, number = lane.split(":")
            if any(topic_id == position.topic.id for position in positions):
                raise StaleMetadata(f"a broker does not yet know partition {number} of {name}")
            offset = min(ledger.applied(lane) for ledger in ledgers)
            yield (
                f"{name} partition {number}: the topic was recreated; the old one was applied "
                f"before offset {offset}, and any records from there on are gone"
            )
            if accept:
                self.ledgers.skip_to(lane, RETIRED)
