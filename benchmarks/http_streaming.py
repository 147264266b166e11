"""Requests over HTTP, while the stream applies events on the same machine."""

import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np

from benchmarks import http, load
from benchmarks.result import Result
from benchmarks.rig import freshrank, rig
from benchmarks.serve import askers
from benchmarks.stream import counting, streamed, streaming

_RATE, _EVENT_RATE, _WARM_UP_SECONDS, _SECONDS = 500, 5000, 30, 20
_ASKED_AFTERWARDS = 2000


def round_trip() -> list[Result]:
    settings, seconds, since = streamed(), _WARM_UP_SECONDS + _SECONDS, time.time()
    log = rig().log.slice(len(rig().log) // 4, _EVENT_RATE * seconds)
    records, active = list(load.event_records(log, settings)), log["user"].to_numpy()
    users = np.resize(askers(), _RATE * seconds).tolist()
    with (
        # A thread would hold up the one that times the answers.
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as sender,
        counting(settings, active),
        http.serving(freshrank("serve"), settings) as (url, _),
        streaming(settings) as wait_for,
    ):
        sending = sender.submit(load.send_on_schedule, settings, "events", records, _EVENT_RATE)
        delays, responses = http.delays(url, users, _RATE)
        event_rate, sent = sending.result(), time.perf_counter()
        wait_for(len(records))
        behind = time.perf_counter() - sent
        _, afterwards = http.saturate(url, active[-_ASKED_AFTERWARDS:].tolist())
    # Only the states that stood still can be ranked again as they were.
    changed = set(active.tolist())
    http.check(settings, [it for it in responses if it.user not in changed], since)
    http.check(settings, afterwards, since)
    note = (
        f"round trip at {_RATE} requests/s amid {event_rate:,.0f} events/s, "
        f"the last applied after {behind:.1f} s; simulated"
    )
    return load.percentiles("http-streaming", delays[_RATE * _WARM_UP_SECONDS :], note)
