"""How soon a click changes the weights that a real worker answers with."""

import json
import time
from collections.abc import Iterator
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlsplit

import numpy as np

from benchmarks import load
from benchmarks.result import Result
from benchmarks.rig import freshrank, rig, running
from freshrank.cli.stack import local_stack
from freshrank.schemas.settings import Settings
from freshrank.stores.learnt import read_status
from freshrank.stores.progress import progress

_RATE, _TICK, _WARM_UP_SECONDS, _SECONDS, _PROBE_EVERY, _PATIENCE = 100, 0.05, 20, 60, 20, 60
_MOMENT = 1_500_000_000


class _Shop:
    """Asks over HTTP, and reports through the feedback topic."""

    def __init__(self, settings: Settings, link: HTTPConnection) -> None:
        self._link, self._topic = link, settings.kafka.topic("feedback")
        self.sender = load.producer(settings, linger_ms=2)

    def ask(self, id_: str, user: str, **more: object) -> list[dict]:
        body = json.dumps({"id": id_, "user": user, "time": _MOMENT, **more})
        self._link.request("POST", "/v1/recommend", body, {"Content-Type": "application/json"})
        return json.load(self._link.getresponse())["items"]

    def tell(self, id_: str, ad: object, kind: str) -> None:
        line = json.dumps({"request": id_, "user": id_, "ad": ad, "kind": kind})
        self.sender.produce(self._topic, line, id_)

    def slot_weight(self, slot: str, ad: object) -> float:
        """Two answers that differ in the slot alone, so that other learning cancels out."""
        while True:
            scores = [
                self.ask("probe", "watcher", slot=it, candidates=[ad])[0]["ctr"]
                for it in ("unused", slot, "unused")
            ]
            if scores[0] == scores[2]:  # or else an update came in between
                logits = np.log(scores) - np.log1p(np.negative(scores))
                return float(logits[1] - logits[0])


def _delays(shop: _Shop) -> Iterator[float]:
    """Each probe is a click in a slot of its own, whose weight nothing else moves."""
    rng, waiting, usual = np.random.default_rng(0), {}, shop.ask("first", "watcher")
    shop.slot_weight("unused", usual[0]["ad"])
    # Visitors click twice as often as predicted. With nothing to learn, offline weights may serve.
    click_rate = 2 * np.mean([item["ctr"] for item in usual])
    start, count = time.perf_counter(), _RATE * (_WARM_UP_SECONDS + _SECONDS)

    def look() -> Iterator[float]:
        shop.sender.poll(0)
        # The oldest is looked at first, so a delay is never understated.
        for slot, (ad, before, sent) in list(waiting.items()):
            assert time.perf_counter() - sent < _PATIENCE, "the online weights do not serve"
            if shop.slot_weight(slot, ad) - before < 1e-5:
                break
            del waiting[slot]
            if sent > start + _WARM_UP_SECONDS:
                yield time.perf_counter() - sent

    for numbers, _ in load.on_schedule(_RATE, count, _TICK):
        for number in numbers:
            visitor = f"visitor-{number}"
            if number % _PROBE_EVERY:
                for item in shop.ask(visitor, visitor):
                    shop.tell(visitor, item["ad"], "impression")
                    if rng.random() < click_rate:
                        shop.tell(visitor, item["ad"], "click")
            else:
                ad = shop.ask(visitor, visitor, slot=visitor, n=1)[0]["ad"]
                waiting[visitor] = ad, shop.slot_weight(visitor, ad), time.perf_counter()
                shop.tell(visitor, ad, "impression")
                shop.tell(visitor, ad, "click")
        yield from look()
    while waiting:
        time.sleep(_TICK)
        yield from look()


def delay() -> list[Result]:
    settings = rig().fresh()
    with (
        running(freshrank("stream"), settings) as job,
        running(freshrank("serve"), settings) as worker,
        progress("Measuring how soon clicks are learnt"),
    ):
        while not (
            (url := local_stack(settings).addresses().get("http")) and read_status(settings)
        ):
            assert job.poll() is None
            assert worker.poll() is None
            time.sleep(0.1)
        with closing(HTTPConnection(urlsplit(url).netloc)) as link:
            shop = _Shop(settings, link)
            delays = list(_delays(shop))
        shop.sender.flush()
    note = f"click sent to changed score, {_RATE:,} requests/s with feedback; simulated"
    return load.percentiles("learning", delays, note)
