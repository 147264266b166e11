"""Listing and resending dead letters, on a real broker."""

import multiprocessing
import os
import signal
from contextlib import closing

import msgspec
import pytest

from freshrank.core.ids import id_key
from freshrank.schemas.errors import UserError
from freshrank.schemas.messages import DeadLetter
from freshrank.stores import dead_letters, erasures, kafka
from freshrank.stores.redis_client import connect
from freshrank.stores.user_states import UserStates
from tests.streaming.pipeline import eventually, read, send
from tests.streaming.records import line


def bury(settings, values, topic="events"):
    """Sends lines, and the letters that a reader who refused them would."""
    places, name = send(settings, values, topic), settings.kafka.topic(topic)
    with kafka.admin(settings) as admin:
        origin = {"topic": name, "topic_id": kafka.topic_info(admin, name).id, "line": 1}
    letters = [
        DeadLetter(**origin, partition=partition, offset=offset, reason="", value=value)
        for (partition, offset), value in zip(places, values, strict=True)
    ]
    send(settings, list(map(msgspec.json.encode, letters)), "dead-letters")


def copies(settings, topic="events"):
    return sorted(it.value for it in read(settings, topic) if it.key is None)


def forget(settings, *users):
    with closing(connect(settings)) as client:
        erasures.forget(settings, UserStates(client, settings), map(id_key, users))


def resend_and_die(settings):
    send_batch = dead_letters._send

    def die_in_the_last(producer, settings, letters):
        sent = send_batch(producer, settings, letters)
        if len(letters) < dead_letters._PER_TRANSACTION:
            os.kill(os.getpid(), signal.SIGKILL)
        return sent

    dead_letters._send = die_in_the_last
    dead_letters.resend(settings)


def test_a_killed_resend_sends_no_line_twice(settings):
    lines = [line(user, behavior="wish") for user in range(520)]
    bury(settings, lines)
    child = multiprocessing.get_context("spawn").Process(target=resend_and_die, args=[settings])
    child.start()
    child.join()
    assert child.exitcode == -signal.SIGKILL
    assert dead_letters.resend(settings) == (20, 0)
    assert dead_letters.resend(settings) == (0, 0)
    assert copies(settings) == sorted(lines)


def test_a_resend_holds_only_one_transactions_letters(settings, monkeypatch):
    bury(settings, [line(user, behavior="wish") for user in range(5)])
    waiting, send_batch, steps = dead_letters.waiting_letters, dead_letters._send, []
    monkeypatch.setattr(dead_letters, "_PER_TRANSACTION", 2)
    monkeypatch.setattr(dead_letters, "_send", lambda *it: steps.append("s") or send_batch(*it))
    monkeypatch.setattr(
        dead_letters,
        "waiting_letters",
        lambda own: (steps.append("r") or it for it in waiting(own)),
    )
    assert dead_letters.resend(settings) == (5, 0)
    assert "".join(steps) == "rrsrrsrs"


def test_a_forgotten_users_lines_are_neither_listed_nor_sent(settings, monkeypatch):
    bury(settings, [line("é", behavior="wish"), b"7.0,1699999940,wish,3,4", line(7)[:-9]])
    bury(settings, [b'{"user": "7", "fields": 1}'], "profiles")
    forget(settings, "é", 7)
    later, ad = line(7, behavior="wish"), b'{"ad": 7, "price": -1}'
    bury(settings, [later, line(8, behavior="wish")])
    bury(settings, [ad], "catalog")
    assert len(list(dead_letters.waiting_letters(settings))) == 3

    send_batch = dead_letters._send
    with monkeypatch.context() as patch:
        patch.setattr(dead_letters, "_send", lambda *it: forget(settings, 8) or send_batch(*it))
        with pytest.raises(UserError, match="forgotten meanwhile"):
            dead_letters.resend(settings)
    assert dead_letters.resend(settings) == (1, 1)
    eventually(lambda: copies(settings))
    assert (copies(settings), copies(settings, "catalog")) == ([later], [])
    assert not list(dead_letters.waiting_letters(settings))
