"""Dead letters for the two topics. Every process skips their bad lines, and one reports them."""

import logging
import threading
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from typing import Any

import msgspec
from kafka import OffsetAndMetadata, TopicPartition

from freshrank.schemas.settings import Settings
from freshrank.stores import kafka
from freshrank.stores.changes.parsing import PARSERS, Parse
from freshrank.stores.ledger import Lane

_log = logging.getLogger(__name__)
_POLL_SECONDS = 5
_BATCH_BYTES = 1_000_000


@contextmanager
def reporting_bad_changes(settings: Settings) -> Iterator[None]:
    """Reports on a thread, at once and while the block runs. A good end waits for that round."""
    reporter, stop = _Reporter(settings), threading.Event()

    def watch() -> None:
        reporter.report()
        while not stop.wait(_POLL_SECONDS):
            reporter.report()

    thread = threading.Thread(target=watch, name="bad-changes", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
    thread.join()


class _Reporter:
    """Its place is a consumer group's offset, committed once the letters are delivered."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._done: dict[str, kafka.TopicInfo] = {}
        self._failing = False

    def report(self) -> None:
        try:
            with kafka.admin(self._settings) as admin:
                topics = kafka.our_topics(admin, self._settings, *PARSERS)
            for topic, parse in zip(topics, PARSERS.values(), strict=True):
                if topic.end[0] and topic != self._done.get(topic.name):
                    self._report_topic(topic, parse)
                    self._done[topic.name] = topic
            self._failing = False
        except Exception as error:  # the next round starts from the same place
            if not self._failing:
                _log.warning("Cannot look for bad changes for now: %s", error)
            self._failing = True

    def _report_topic(self, topic: kafka.TopicInfo, parse: Parse) -> None:
        settings, place = self._settings, TopicPartition(topic.name, 0)
        group = settings.kafka.topic("bad-changes")
        with closing(kafka.scanner(settings, group_id=group)) as reader:
            mark = reader.committed(place, metadata=True, timeout_ms=10_000)
            start = max(mark.offset if mark and mark.metadata == topic.id else 0, topic.first[0])
            records = kafka.read_range(reader, topic.name, 0, start, topic.end[0])
            for batch in _batches(records):
                self._send(topic, batch, parse)
                mark = OffsetAndMetadata(batch[-1].offset + 1, topic.id, -1)
                reader.commit({place: mark}, timeout_ms=10_000)

    def _send(self, topic: kafka.TopicInfo, batch: list[Any], parse: Parse) -> None:
        letters = [
            reject.letter(Lane(topic.name, topic.id, 0), batch[reject.record].offset)
            for reject in parse([record.value for record in batch]).rejects
        ]
        if letters:
            name = self._settings.kafka.topic("dead-letters")
            with kafka.sending(self._settings) as producer:
                for sent in [producer.send(name, msgspec.json.encode(it)) for it in letters]:
                    sent.get()


def _batches(records: Iterable[Any]) -> Iterator[list[Any]]:
    batch, size = [], 0
    for record in records:
        batch.append(record)
        size += 1 + len(record.value or b"")
        if size > _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
