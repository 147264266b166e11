"""How soon a worker heeds a change to the catalog, while other changes keep coming."""

import itertools
import random
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import msgspec

from benchmarks import load
from benchmarks.result import Result
from benchmarks.rig import freshrank, rig, running
from benchmarks.serve import _listener
from freshrank.schemas.changes import AdChange
from freshrank.schemas.messages import Id, Request, Response
from freshrank.schemas.settings import Settings
from freshrank.stores.progress import progress

_PAUSES, _NEW_ADS, _RATE = 200, 20, 500
_FIRST_NEW = 10**12


@contextmanager
def _steady_flow(settings: Settings) -> Iterator[None]:
    """Changes of price, a record each. One in a hundred adds an ad instead."""
    catalog, sender, stop = rig().model.catalog, load.producer(settings, 5), threading.Event()
    categories, chance = catalog.axes[0].lookup.keys[1:], random.Random(0)

    def send() -> None:
        start = time.perf_counter()
        for number in itertools.count():
            if stop.wait(max(start + number / _RATE - time.perf_counter(), 0)):
                return
            change = AdChange(int(chance.choice(catalog.lookup.keys)), price=chance.uniform(1, 500))
            if number % 100 == 0:
                change.ad, change.category = 2 * _FIRST_NEW + number, int(chance.choice(categories))
            sender.produce(settings.kafka.topic("catalog"), msgspec.json.encode(change))
            sender.poll(0)

    flow = threading.Thread(target=send)
    flow.start()
    try:
        yield
    finally:
        stop.set()
        flow.join()
        sender.flush()


def pause() -> list[Result]:
    """From sending a change until an answer that heeds it is read."""
    settings, chance = rig().fresh(), random.Random(1)
    sender, listener = load.producer(settings, linger_ms=0), _listener(settings)
    round_trips: list[float] = []

    def served(candidates: list[Id] | None = None) -> list[Id]:
        request = Request(len(round_trips), "visitor", n=50, candidates=candidates)
        start = time.perf_counter()
        sender.produce(settings.kafka.topic("requests"), msgspec.json.encode(request))
        response = msgspec.json.decode(listener.poll(120).value(), type=Response)
        round_trips.append(time.perf_counter() - start)
        assert (response.id, response.error) == (request.id, None)
        return [item.ad for item in response.items]

    def delay(change: AdChange, is_heeded: Callable[[Id], bool]) -> float:
        time.sleep(chance.uniform(0, 0.1))  # so as not to fall in step with the worker's reading
        assert not is_heeded(change.ad)
        start = time.perf_counter()
        sender.produce(settings.kafka.topic("catalog"), msgspec.json.encode(change))
        while not is_heeded(change.ad):
            assert time.perf_counter() - start < 60
        return time.perf_counter() - start

    def is_gone(ad: Id) -> bool:
        return ad not in served()

    def is_there(ad: Id) -> bool:
        return ad in served([ad])

    with running(freshrank("serve"), settings), progress("Pausing and adding ads"):
        served()
        with _steady_flow(settings):
            pauses = [delay(AdChange(served()[0], "paused"), is_gone) for _ in range(_PAUSES)]
            new = [delay(AdChange(_FIRST_NEW + n, title="New"), is_there) for n in range(_NEW_ADS)]
    sender.flush()
    listener.close()
    note = f"{len(rig().model.catalog.cards):,} simulated ads, {_RATE} other changes/s"
    return [
        *load.percentiles("pause", pauses, note),
        *load.percentiles("new-ad", new, note),
        *load.percentiles("topics-amid-changes", round_trips[1:], f"one request at a time; {note}"),
    ]
