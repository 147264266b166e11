"""Records for the decoders, good and bad."""

import json
import random

SENT = 1_700_000_000


def line(user=1, **fields):
    event = {"user": user, "behavior": "pv", "time": SENT - 60, "category": 3} | fields
    return json.dumps(event).encode()


# Each bad value, and a part of its reason.
BAD = {
    "null": (None, "empty"),
    "empty": (b"", "empty"),
    "blank": (b" \r\n", "empty"),
    "invalid UTF-8": (line("?").replace(b"?", b"\xff"), "UTF-8"),
    "binary": (b"\x00\xff\xfe\x80", "utf-8"),
    "half a surrogate pair": (line("\ud800"), "surrogate"),
    "cut off": (line()[:-9], "truncated"),
    "an array": (b"[1, 2]", "Expected `object`"),
    "a bare word": (b"null", "neither a JSON object"),
    "no user": (b'{"behavior":"pv","category":3}', "`user`"),
    "null user": (line(None), "$.user"),
    "empty user": (line(""), "$.user"),
    "boolean user": (line(True), "$.user"),
    "long user": (line("u" * 257), "$.user"),
    "fractional category": (line(category=1.5), "$.category"),
    "time as text": (line(time="noon"), "$.time"),
    "NaN": (line(time=float("nan")), "malformed"),
    "NaN in CSV": (b"1,NaN,pv,3,4", "not a number"),
    "infinity in CSV": (b"1,inf,pv,3,4", "more than a day"),
    "unknown behaviour": (line(behavior="wish"), "unknown behavior 'wish'"),
    "negative time": (line(time=-5), "before 1970"),
    "years ahead": (line(time=4_000_000_000), "more than a day"),
    "microseconds": (line(time=SENT * 10**6), "more than a day"),
    "deep nesting": (line()[:-1] + b',"x":' + b"[" * 30_000 + b"]" * 30_000 + b"}", "too deep"),
    "oversized": (line(note="x" * 200_000), "longer than 65,536 bytes"),
    "a later format": (line(v=2), "$.v"),
    "misspelt field": (b'{"user":1,"behavior":"pv","cate":3}', "no category, brand or ad"),
    "CSV header": (b"user,time_stamp,btag,cate,brand", "time"),
    "short CSV": (b"1,1699999940,pv", "CSV columns"),
    "open CSV quote": (b'"1,1699999940,pv,3,4', "end of data"),
}

_PIECES = [
    *(bytes([byte]) for byte in b'{}[]",:\\\n\r\t -.e0\x00\x80\xff'),
    *(b"null", b"true", b"NaN", b"1e999", b"1e+400", b"1E+30", b"-1", b"9" * 19, b"9" * 5000),
    *(b"\\ud800", b"\\u0000", b"\xef\xbb\xbf", b"\xed\xa0\x80", "\u0663\u00b2".encode()),
    *(b"[" * 2000, b'{"a":' * 2000, b"x" * 300, b"1.000", b"#REF!"),
]


def mangled(seed, samples, count):
    """Random bytes, and samples with pieces cut out, put in and spliced."""
    rng = random.Random(seed)
    for _ in range(count):
        value = rng.choice(samples) if rng.random() < 0.9 else rng.randbytes(rng.randrange(40))
        for _ in range(rng.randrange(4)):
            at = rng.randint(0, len(value))
            piece = rng.choice([b"", rng.choice(_PIECES), rng.choice(_PIECES), rng.choice(samples)])
            value = value[:at] + piece + value[at + rng.choice([0, 0, 1, 2, 8]) :]
        yield value
