"""What the demo shows: a user's ads, their new events, and the ads that follow from them."""

import os
import time
from collections.abc import Iterator
from contextlib import closing
from typing import Any
from urllib.parse import urlencode

import msgspec
import numpy as np

from freshrank.cli.common import Context
from freshrank.cli.demo.counts import logged_counts, stored_headers
from freshrank.cli.stack import local_stack
from freshrank.core.catalog import MISSING
from freshrank.core.ids import id_keys
from freshrank.core.lookup import find_all
from freshrank.core.state import BRAND, CATEGORY
from freshrank.schemas.errors import UserError
from freshrank.schemas.messages import Event, Id, Response
from freshrank.schemas.settings import Settings
from freshrank.serving.client import Client
from freshrank.stores import kafka
from freshrank.stores.models import LiveModel
from freshrank.stores.redis_client import connect
from freshrank.stores.tables import Dataset
from freshrank.stores.user_states import UserStates

_AXES = ("category", "brand")
_ADS_SHOWN, _VIEWS = 5, 4
_USERS_TRIED, _PATIENCE_SECONDS = 5, 30


class Story:
    def __init__(
        self, context: Context, settings: Settings, dataset: Dataset, began: float
    ) -> None:
        self._context, self._settings, self._began = context, settings, began
        self._dataset, self._model = dataset, LiveModel(settings).current()
        self._states = UserStates(connect(settings), settings)
        cards = self._model.catalog.cards
        self._axis = CATEGORY if cards["category"].any() else BRAND

    def tell(self, check: bool) -> None:
        users, counts, ids = logged_counts(self._dataset)
        stored = stored_headers(self._states, users)["events"]
        if wrong := int(np.count_nonzero(stored != counts)):
            raise UserError(f"Check failed: {wrong:,} users' counts in Redis differ from the log.")
        self._context.emit(
            {"step": "counts", "users": len(users), "events": int(counts.sum())},
            f"\nRedis has all {counts.sum():,} events of the log, and the right count for each "
            f"of {len(users):,} users.",
        )
        # Users of middling activity, or else one that the system has never seen.
        typical = np.argsort(counts, kind="stable")[len(users) // 3 :][:_USERS_TRIED].tolist()
        cast = [ids(int(users[i])) for i in typical] or ["visitor"]
        with (
            Client(self._settings.kafka, timeout=120) as client,
            closing(kafka.producer(self._settings)) as producer,
        ):
            changed = next((user for user in cast if self._scene(user, client, producer)), None)
        if changed is None and check:
            raise UserError("Check failed: new events changed no user's answer.")
        if check:
            self._context.emit({"step": "check", "passed": True}, "\nCheck passed.")
        else:
            self._invite(cast[0] if changed is None else changed)

    def _scene(self, user: Id, client: Client, producer: Any) -> bool:
        before = client.recommend(user, _ADS_SHOWN)
        since = time.monotonic() - self._began
        self._show(
            "before", before, f"Ads for user {user}, {since:.0f} s after the start:", seconds=since
        )
        key = id_keys([user])[0]
        [header] = stored_headers(self._states, key)
        events = list(self._browse(user, before, int(header["clock"] or header["held_time"])))
        topic = self._settings.kafka.topic("events")
        producer.partitions_for(topic)
        sent = time.perf_counter()
        producer.send(topic, msgspec.json.Encoder().encode_lines(events), str(user).encode()).get()
        while stored_headers(self._states, key)["events"][0] < header["events"] + len(events):
            if time.perf_counter() - sent > _PATIENCE_SECONDS:
                raise UserError(
                    f"Check failed: an event was not in Redis {_PATIENCE_SECONDS} s on."
                )
            time.sleep(0.002)
        after = client.recommend(user, _ADS_SHOWN)
        delay = 1000 * (time.perf_counter() - sent)
        changed = [item.ad for item in after.items] != [item.ad for item in before.items]
        heading = f"{delay:.0f} ms later, through Kafka, Spark and Redis"
        heading += ":" if changed else ", the same ads still lead:"
        self._show("after", after, heading, milliseconds=delay, changed=changed)
        return changed

    def _browse(self, user: Id, before: Response, clock: int) -> Iterator[Event]:
        """A visit to the best-placed category, or brand, that the user's ads do not cover yet."""
        catalog, axis = self._model.catalog, _AXES[self._axis]
        taken = [MISSING, *catalog.cards[axis][self._rows(before)]]
        others = catalog.popular[~np.isin(catalog.cards[axis][catalog.popular], taken)]
        card = catalog.cards[others[0] if len(others) else catalog.popular[0]]
        labels = [self._label(number, card[name]) for number, name in enumerate(_AXES)]
        category, brand = (label["id"] for label in labels)
        weights = self._settings.interest.weights
        ranked = sorted(weights, key=weights.__getitem__)
        behaviors = [ranked[0]] * _VIEWS + ranked[1:-1]
        self._context.emit(
            {
                "step": "events",
                "user": user,
                "behaviors": behaviors,
                axis: labels[self._axis]["id"],
            },
            f"\nThe user turns to {axis} {_spelt(labels[self._axis])}: {', '.join(behaviors)}.",
        )
        for step, behavior in enumerate(behaviors, 1):
            yield Event(user, behavior, clock + step if clock else None, category, brand)

    def _rows(self, response: Response) -> Any:
        return find_all(self._model.catalog.lookup, id_keys([it.ad for it in response.items])[0])

    def _label(self, axis: int, row: int) -> dict[str, Any]:
        label: dict[str, Any] = self._model.axis_labels[axis].slice(row, 1).to_pylist()[0]
        return {"id": None, "name": None} if row == MISSING else label

    def _show(self, step: str, response: Response, heading: str, **facts: object) -> None:
        learnt, lines = response.score == "click-rate", [f"\n{heading}"]
        for item, card in zip(
            response.items, self._model.catalog.cards[self._rows(response)], strict=True
        ):
            about = [
                f"{name} {_spelt(self._label(axis, card[name]))}"
                for axis, name in enumerate(_AXES)
                if card[name] != MISSING
            ]
            score = f"{item.ctr:6.2%} click rate" if learnt else f"{item.ctr:.3f} interest"
            lines.append(f"  ad {item.ad!s:<10}{score}   {', '.join(about)}")
        if not learnt and step == "before":
            lines.append("  (With no impression log, the score is not a learned click rate.)")
        record = {"step": step, "user": response.user, "items": response.items, **facts}
        self._context.emit(record, "\n".join(lines))

    def _invite(self, user: Id) -> None:
        run = "./run" if os.access("run", os.X_OK) and os.path.isfile("run") else "freshrank"  # noqa: PTH113
        tries = [f"{run} recommend {user}", f"{run} user show {user}", f"{run} status"]
        http = local_stack(self._settings).addresses().get("http")
        if http:
            key = ' -H "Authorization: Bearer $YOUR_API_KEY"' if self._settings.serve.key else ""
            tries.append(f"curl{key} '{http}/v1/recommend?{urlencode({'user': user, 'n': 5})}'")
        lines = ["\nEverything stays up until you press Ctrl-C. In another terminal, try:"]
        lines += [f"  {line}" for line in tries]
        self._context.emit({"step": "ready", "try": tries, "http": http}, "\n".join(lines))


def _spelt(label: dict[str, Any]) -> str:
    return str(label["name"] or label["id"])
