"""Record values into actions: a bad line is set aside, and its neighbours count."""

import json

import msgspec
import numpy as np
import pyarrow as pa
import pytest

from freshrank.core.exposure import CLICKED, SHOWN
from freshrank.core.ids import NO_ID, id_key
from freshrank.core.update import FEEDBACK
from freshrank.stores.decoding import decode_events, decode_feedback
from freshrank.stores.ledger import Lane
from freshrank.stores.redis_keys import Keys
from freshrank.streaming.chunk import Chunk
from tests.core.shop import BUY, DEFAULTS, PV, event, feedback, shop
from tests.streaming.records import BAD, SENT, line, mangled

CATALOG = shop().catalog
THEN = SENT - 60
CLICK = b'{"request":"r","user":1,"ad":5,"kind":"click","time":1699999940,"slot":"top"}'


def events(*values):
    sent = np.full(len(values), SENT)
    return decode_events(pa.array(values, pa.binary()), sent, DEFAULTS, CATALOG)


def reports(*values):
    return decode_feedback(pa.array(values, pa.binary()), np.full(len(values), SENT))


def pretty(value):
    return json.dumps(json.loads(value), indent=2).encode()


@pytest.mark.parametrize("name", BAD)
def test_a_bad_record_is_set_aside_and_its_neighbours_count(name):
    value, reason = BAD[name]
    decoded = events(line(10), value, line(11))
    assert (decoded.users.tolist(), decoded.records.tolist()) == ([10, 11], [0, 2])
    assert decoded.actions.tolist() == [event(THEN, PV, 3)] * 2
    [reject] = decoded.rejects
    assert (reject.record, reject.line, reject.value) == (1, 1, (value or b"").strip())
    assert reason in reject.reason


def test_bad_lines_within_one_record_are_told_by_their_numbers():
    bad = [value for value, _ in BAD.values() if value and value.strip()]
    decoded = events(b"".join(line(n) + b"\n" + value + b"\n" for n, value in enumerate(bad)))
    assert decoded.users.tolist() == list(range(len(bad)))
    assert [(it.line, it.value) for it in decoded.rejects] == [
        (2 * n + 2, value) for n, value in enumerate(bad)
    ]


@pytest.mark.parametrize(
    "value",
    [
        line(brand=4),
        line("1", category="3", brand="4"),
        line(brand=4, time=THEN * 1000 + 999),
        line(brand=4, time=THEN + 0.5),
        line(brand=4, behavior=" PV"),
        line(brand=4, behavior="ipv"),
        line(brand=4, v=1, page={"tags": [1, 2]}),
        line(category=None, ad=304),
        line(brand=4, ad=1199),
        b"\xef\xbb\xbf" + line(brand=4) + b"\r\n\r\n",
        pretty(line(brand=4)),
        b"1,1699999940,pv,3,4",
        b"1,1699999940000,PV,3.0,4.0\r\n",
        b'\xef\xbb\xbf"1","1699999940","pv","3","4"',
        b" 1, 1699999940, ipv, 3, 4",
    ],
)
def test_every_spelling_of_an_event_gives_the_same_action(value):
    decoded = events(value)
    assert (decoded.users.tolist(), decoded.rejects) == ([1], [])
    assert decoded.actions.tolist() == [event(THEN, PV, 3, 4)]


@pytest.mark.parametrize(
    ("value", "action"),
    [
        (b'{"user":1,"behavior":"buy","brand":4,"id":9}', event(SENT, BUY, NO_ID, 4, 9)),
        (line(time=SENT + 86_400), event(SENT + 86_400, PV, 3)),
        (line(time=5), event(5, PV, 3)),
        (line(category=None), event(THEN)),
        (pretty(line(category=None)), event(THEN)),
        (line(category=None, ad="not in the catalog"), event(THEN)),
        (b"1,1699999940,pv,3,NULL", event(THEN, PV, 3)),
        (b"1,1699999940,pv,,4", event(THEN, PV, NO_ID, 4)),
    ],
)
def test_optional_fields(value, action):
    assert events(value).actions.tolist() == [action]


def test_a_refused_message_over_several_lines_is_kept_whole():
    value = pretty(line(behavior="wish"))
    assert [it.value for it in events(value).rejects] == [value]


def test_text_ids_keep_their_spelling_in_json_and_csv():
    decoded = events(
        line("{a}:b", category="c:{1},", brand="007"), b"{x", b'a}:b,5,pv,"c:{1},",007'
    )
    assert decoded.users.tolist() == [id_key("{a}:b"), id_key("a}:b")]
    assert (
        decoded.actions[["category", "brand"]].tolist() == [(id_key("c:{1},"), id_key("007"))] * 2
    )
    assert decoded.names == {id_key(it): it for it in ("c:{1},", "007")}


def test_feedback_is_decoded_beside_bad_feedback():
    shown = b'{"request":7,"user":2,"ad":"a","kind":"impression"}'
    bad = [None, CLICK.replace(b"click", b"like"), CLICK.replace(b"169", b"-169"), line()]
    decoded = reports(CLICK, *bad, shown)
    assert decoded.users.tolist() == [1, 2]
    assert decoded.actions.tolist() == [
        feedback(THEN, CLICKED, 5, id_key("r")),
        feedback(SENT, SHOWN, id_key("a"), 7),
    ]
    assert [it.record for it in decoded.rejects] == [1, 2, 3, 4]


EVENT_SAMPLES = [line(), line("a", brand="b", ad=5, id="e"), pretty(line()), b"1,1699999940,pv,3,4"]


@pytest.mark.parametrize(
    ("decode", "good", "samples", "kinds"),
    [
        (events, line(), EVENT_SAMPLES, {0, 1, 2, 3}),
        (reports, CLICK, [CLICK, pretty(CLICK)], {FEEDBACK + CLICKED}),
    ],
    ids=["events", "feedback"],
)
@pytest.mark.parametrize("seed", range(3))
def test_no_bytes_raise_vanish_or_disturb_a_neighbour(decode, good, samples, kinds, seed):
    values = [it for value in mangled(seed, samples, 5000) for it in (value, good)]
    decoded = decode(*values)
    refused = {it.record for it in decoded.rejects}
    assert refused | set(decoded.records.tolist()) == set(range(len(values)))
    assert 1000 < len(refused) < 4500
    neighbours = decoded.actions[decoded.records % 2 == 1]
    assert neighbours.tolist() == decode(good).actions.tolist() * 5000
    assert set(decoded.actions["kind"].tolist()) <= kinds
    assert decoded.actions["time"].max() <= SENT + 86_400
    # All that the writer goes on to encode.
    chunk = Chunk(Lane("events", "id", 0), 0, Keys(DEFAULTS))
    chunk.add(decoded, np.arange(len(values)), np.full(len(values), SENT * 1000))
    assert msgspec.json.encode([chunk.dead_letters, chunk.names])
