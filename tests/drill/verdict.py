"""The comparisons at the end: topic with log, states with an undisturbed run, and answers."""

from collections import Counter, defaultdict
from contextlib import closing
from itertools import compress

import msgspec
import numpy as np
from msgspec.structs import replace

from freshrank.core import state
from freshrank.schemas.messages import Event
from freshrank.stores import kafka
from freshrank.stores.redis_client import connect, get_many, primaries
from freshrank.stores.redis_keys import Keys
from freshrank.streaming.job import stream
from tests.core.shop import State

_LINES_PER_RECORD = 500


def compare_topic(lanes, sent):
    """`sent` counts the rows of the log and of the drill's own events."""
    decode = msgspec.json.Decoder(Event).decode
    events = (decode(line) for lane in lanes for line in lane.lines)
    found = Counter((it.user, it.time, it.behavior, it.category, it.brand) for it in events)
    return {
        "events": sent.total(),
        "events_deleted_unread": sum(sum(lane.lost) for lane in lanes),
        "events_never_in_kafka": (sent - found).total(),
        "events_twice_in_kafka": (found - sent).total(),
    }


def _kept(lane, column):
    return list(compress(column, (not lost for lost in lane.lost)))


def undisturbed_states(settings, lanes):
    """Streams the events that were not deleted unread, through one partition, in local Spark."""
    settings = replace(
        settings,
        kafka=replace(settings.kafka, topic_prefix="undisturbed", partitions=1),
        redis=replace(settings.redis, key_prefix="undisturbed", timeout_seconds=30),
        archive=replace(settings.archive, every_minutes=0),
    )
    kafka.ensure_topics(settings)
    lines = [line for lane in lanes for line in _kept(lane, lane.lines)]
    with closing(kafka.producer(settings)) as producer:
        topic, starts = settings.kafka.topic("events"), range(0, len(lines), _LINES_PER_RECORD)
        records = [b"\n".join(lines[start : start + _LINES_PER_RECORD]) for start in starts]
        for future in [producer.send(topic, record) for record in records]:
            future.get()
    stream(settings, lambda standing: None, until_caught_up=True)
    return read_states(settings)


def read_states(settings):
    with closing(connect(settings, 30)) as client:
        pattern = Keys(settings).pattern + "u:*"
        keys = [key for node in primaries(client) for key in node.scan_iter(pattern, 10_000)]
        values = zip(keys, get_many(client, keys), strict=True)
        return {int(key.rpartition(b":")[2]): value for key, value in values}


def compare_states(lanes, found, wanted):
    """Kafka fixes the order of a user's events only if one partition has them all."""
    counts, places = Counter(), defaultdict(Counter)
    for lane in lanes:
        counts.update(users := _kept(lane, lane.users))
        for user in set(users):
            places[user][lane.incarnation] += 1
    tally = dict.fromkeys(("users_same_bytes", "users_same_interests", "users_different"), 0)
    for user in counts.keys() | found.keys() | wanted.keys():
        ours, theirs = found.get(user), wanted.get(user)
        if not (ours and theirs and _header(ours)["events"] == counts[user]):
            outcome = "users_different"
        elif max(places[user].values()) == 1:
            same = _unstamped(ours) == _unstamped(theirs)
            outcome = "users_same_bytes" if same else "users_different"
        else:
            outcome = "users_same_interests" if alike(ours, theirs) else "users_different"
        tally[outcome] += 1
    return tally


def compare_feedback(sent, viewers, joins):
    """`viewers` are their states, and `joins` the learner's counts."""
    miscounted = learnt = 0
    for kind, field in (("impression", "shown"), ("click", "clicked")):
        found = Counter({user: int(_header(value)[field]) for user, value in viewers.items()})
        miscounted += (sent[kind] - found).total() + (found - sent[kind]).total()
        learnt += abs(joins.get(f"{kind}s", 0) - sent[kind].total())
    return {
        "feedback": sum(own.total() for own in sent.values()),
        "feedback_miscounted": miscounted,
        "feedback_mislearnt": learnt,
    }


def _header(value):
    return np.frombuffer(value, state.HEADER, 1)[0]


def _unstamped(value):
    return value[: state.STAMP_BYTES.start] + value[state.STAMP_BYTES.stop :]


def _interests(value):
    read = State(value)
    return [np.sort(table, order="key") for table in (read.categories, read.brands)]


def alike(ours, theirs):
    """Order moves rows, rounds sums differently, and decides what a full table has dropped."""
    for own, other in zip(_interests(ours), _interests(theirs), strict=True):
        if len(own) != len(other):
            return False
        if len(own) < state.MAX_INTERESTS and not (
            all(np.array_equal(own[name], other[name]) for name in ("key", "time", "counts"))
            and all(np.allclose(own[name], other[name], 1e-4, 0) for name in ("fast", "slow"))
        ):
            return False
    return True


def compare_answers(asked, answers):
    """An answer is right if it has a request's id and user, and a list of ads."""
    given = [answer.response for own in answers.values() for answer in own]
    right = [
        it
        for it in given
        if it.id in asked and it.user == asked[it.id].user and it.items and not it.error
    ]
    answered = {it.id for it in right}
    return {
        "requests": len(asked),
        "answers_repeated": len(right) - len(answered),
        "answers_without_redis": sum(it.fallback == "state-unavailable" for it in right),
        "answers_wrong": len(given) - len(right),
        "requests_unanswered": len(asked) - len(answered),
    }


MUST_BE_ZERO = (
    "events_never_in_kafka",
    "events_twice_in_kafka",
    "users_different",
    "feedback_miscounted",
    "feedback_mislearnt",
    "answers_wrong",
    "requests_unanswered",
)
