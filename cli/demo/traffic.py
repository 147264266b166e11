"""A trickle of simulated visits and clicks, so that the demo's console has something to show."""

import logging
import threading
import time

import numpy as np

from freshrank.core.ids import id_key
from freshrank.producers.simulator import BEHAVIORS, END, SLOTS, World
from freshrank.producers.simulator.chance import Ints
from freshrank.schemas.calls import new_id
from freshrank.schemas.experiments import Arm
from freshrank.schemas.messages import Event, Feedback, Id, Request
from freshrank.schemas.settings import Settings
from freshrank.serving.client import Client, ClientError
from freshrank.stores.experiments import ExperimentStore

log = logging.getLogger(__name__)

VISITS_PER_SECOND = 5
_EVENTS_PER_VISIT, _ADS_PER_VISIT = 5, 4
_ARMS = (Arm("control"), Arm("curious", settings={"select.explore_share": 0.3}))


class Traffic:
    """The users of the simulated log go on from its end, by the same tastes."""

    def __init__(self, world: World, settings: Settings, spared: Id) -> None:
        """Only the person at the console acts as the user `spared`."""
        self._world, self._settings = world, settings
        self._rng = world.parameters.random("demo traffic")
        users = np.arange(world.parameters.users) + 1
        self._users = users[[id_key(it) != id_key(spared) for it in self._ids("user", users)]]
        ads = np.arange(world.parameters.ads) + 1
        self._ad_numbers = dict(zip(self._ids("ad", ads), ads.tolist(), strict=True))

    def run(self, over: threading.Event) -> None:
        ExperimentStore(self._settings).start("more-exploration", _ARMS)
        began, failing = time.monotonic(), False
        visitors = self._users[:0]
        with Client(self._settings.kafka, timeout=5) as client:
            while len(self._users) and not over.wait(1):
                now = END + int(time.monotonic() - began)
                try:
                    # Those who browsed a second ago now reach a page with ads.
                    self._show_ads(client, visitors, now)
                    visitors = self._rng.choice(
                        self._users, 1 + self._rng.poisson(VISITS_PER_SECOND - 1)
                    )
                    self._browse(client, visitors, now)
                    failing = False
                except ClientError as error:
                    if not (failing or over.is_set()):
                        log.warning("The simulated traffic pauses: %s", error)
                    failing = True

    def _browse(self, client: Client, users: Ints, now: int) -> None:
        lengths = self._rng.geometric(1 / _EVENTS_PER_VISIT, len(users))
        visit = self._world.browse(users, now, self._rng, lengths)
        ids = (self._ids(kind, getattr(visit, kind)) for kind in ("user", "category", "brand"))
        client.track_many(
            [
                Event(user, BEHAVIORS[behavior], now, category, brand)
                for behavior, user, category, brand in zip(visit.behavior, *ids, strict=True)
            ]
        )

    def _show_ads(self, client: Client, users: Ints, now: int) -> None:
        ids, feedback = self._ids("user", users), []
        requests = [Request(new_id(), user, SLOTS[0], _ADS_PER_VISIT, now) for user in ids]
        responses = client.recommend_many(requests) if requests else []
        for number, user, request, response in zip(users, ids, requests, responses, strict=True):
            # An ad that someone has added since is none that the simulator knows.
            ads = [item.ad for item in response.items if item.ad in self._ad_numbers]
            numbers = [self._ad_numbers[ad] for ad in ads]
            for ad, chance in zip(
                ads, self._world.click_probability(number, numbers, 0, now), strict=True
            ):
                feedback.append(Feedback(request.id, user, ad, "impression", now, request.slot))
                if self._rng.random() < chance:
                    feedback.append(Feedback(request.id, user, ad, "click", now, request.slot))
        if feedback:
            client.feedback_many(feedback)

    def _ids(self, kind: str, numbers: Ints) -> list[Id]:
        ids: list[Id] = self._world.spell(kind, numbers).to_pylist()
        return ids
