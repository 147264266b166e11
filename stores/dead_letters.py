"""Reading dead letters, and sending their lines again."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from itertools import islice
from typing import Any

import msgspec
from kafka.errors import KafkaError

from freshrank.schemas.errors import UserError
from freshrank.schemas.messages import DeadLetter, Erasure, Resent
from freshrank.schemas.settings import Settings
from freshrank.stores import kafka
from freshrank.stores.notices import read_notices

TOPICS_READ = ("dead-letters", "resent", "erasures", *kafka.STREAMED, "catalog", "profiles")
_PER_TRANSACTION, _PER_DECODING = 500, 1000
# The stream reads nothing past an open transaction, so that of a killed resend must end soon.
_TRANSACTION_MS = 10_000


def waiting_letters(settings: Settings) -> Iterator[DeadLetter]:
    """Each dead line once, unless it was sent again or its user was forgotten since.

    They come as they are read, up to where the topic ended at first. Only their origins are held.
    """
    with kafka.admin(settings) as admin:
        letters, marks, erased, *sources = kafka.our_topics(admin, settings, *TOPICS_READ)
    if letters.first == letters.end:
        return
    with closing(kafka.scanner(settings)) as reader:
        passed = {mark for _, mark in read_notices(reader, marks, Resent)}
        erasures, current = defaultdict(list), {topic.id for topic in sources}
        for _, erasure in read_notices(reader, erased, Erasure):
            erasures[erasure.user_key].append(erasure)
        for _, letter in read_notices(reader, letters, DeadLetter):
            if (origin := _origin(letter)) not in passed:
                passed.add(origin)  # a retry or a rebuild repeats letters
                if not (erasures and _is_erased(letter, erasures, current)):
                    yield letter


def mended_lines(
    settings: Settings, topic: kafka.TopicInfo, is_wanted: Callable[[DeadLetter], bool]
) -> set[Resent]:
    """The origins of the wanted letters whose events these settings would accept."""
    import numpy as np
    import pyarrow as pa

    from freshrank.stores.decoding import accepted_events

    events, origins = settings.kafka.topic("events"), set[Resent]()
    with closing(kafka.scanner(settings)) as reader:
        letters = (letter for _, letter in read_notices(reader, topic, DeadLetter))
        wanted = (it for it in letters if it.topic == events and is_wanted(it))
        while batch := list(islice(wanted, _PER_DECODING)):
            values = pa.array([it.value for it in batch], pa.binary())
            good = accepted_events(values, np.full(len(batch), int(time.time())), settings)
            origins.update(_origin(batch[record]) for record in good.records.tolist())
    return origins


def resend(settings: Settings) -> tuple[int, int]:
    """Sends every open letter back to its topic. Gives how many, and how many were only closed.

    Those are lines that were cut short, and changes to ads or profiles, which would override the
    changes made since. A line and the mark that closes its letter go in one transaction.
    """
    how = {
        "transactional_id": settings.kafka.topic("resent"),
        "transaction_timeout_ms": _TRANSACTION_MS,
    }
    sent = closed = 0
    try:
        with kafka.sending(settings, **how) as producer, kafka.admin(settings) as admin:

            def erasures() -> list[int]:
                return kafka.topic_info(admin, settings.kafka.topic("erasures")).end

            # This shuts out any other resend and settles its transaction, so it comes first.
            producer.init_transactions()
            known, letters = erasures(), waiting_letters(settings)
            while batch := list(islice(letters, _PER_TRANSACTION)):
                producer.begin_transaction()
                copies = _send(producer, settings, batch)
                if erasures() != known:
                    producer.abort_transaction()
                    raise _stopped("a user was forgotten meanwhile")
                producer.commit_transaction()
                sent, closed = sent + copies, closed + len(batch)
    except KafkaError as error:
        raise _stopped(f"Kafka failed, or another resend began: {error}") from None
    return sent, closed - sent


def _send(producer: Any, settings: Settings, letters: Sequence[DeadLetter]) -> int:
    # The topic comes from the settings, so that a forged letter cannot name another.
    own = {settings.kafka.topic(name) for name in kafka.STREAMED}
    copies = [(it.topic, it.value) for it in letters if it.topic in own and not it.truncated]
    marks = [(settings.kafka.topic("resent"), msgspec.json.encode(_origin(it))) for it in letters]
    for future in [producer.send(topic, value) for topic, value in copies + marks]:
        future.get()
    return len(copies)


def _stopped(cause: str) -> UserError:
    return UserError(f"The resend stopped ({cause}). Run it again: no line is sent twice.")


def _is_erased(letter: DeadLetter, erasures: dict[int, list[Erasure]], current: set[str]) -> bool:
    """Of a topic that is gone, and that an erasure does not name, every line counts as erased."""
    # These load numba and Redis's client, which a list without erasures has no use for.
    from freshrank.stores.decoding import named_users
    from freshrank.stores.ledger import lane_name

    lane = lane_name(letter.topic, letter.topic_id, letter.partition)
    unnamed = 0 if letter.topic_id in current else letter.offset + 1
    return any(
        letter.offset < erasure.before.get(lane, unnamed)
        for user in named_users(letter.value)
        for erasure in erasures.get(user, ())
    )


def _origin(letter: DeadLetter) -> Resent:
    return Resent(letter.topic_id, letter.partition, letter.offset, letter.line)
