"""What the demo shows: a user's ads, their new events, and the ads that follow from them."""

import time
from collections.abc import Iterator
from typing import Any

import numpy as np

from freshrank.cli.common import Context
from freshrank.cli.demo.counts import logged_counts, stored_headers
from freshrank.core.catalog import MISSING
from freshrank.core.ids import id_keys
from freshrank.core.lookup import find_all
from freshrank.core.model import given_ids
from freshrank.core.state import BRAND, CATEGORY
from freshrank.schemas.errors import UserError
from freshrank.schemas.messages import Event, Id, Response
from freshrank.schemas.settings import Settings
from freshrank.serving.client import Client
from freshrank.serving.users import view_users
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
        self._dataset, self._model = dataset, LiveModel(settings, ranks=False).current()
        self._states = UserStates(connect(settings), settings)
        cards = self._model.catalog.cards
        self._axis = CATEGORY if cards["category"].any() else BRAND

    def tell(self, check: bool) -> Id:
        """Gives the user whom the story was about."""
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
        with Client(self._settings.kafka, timeout=120) as client:
            changed = next((user for user in cast if self._scene(user, client)), None)
        if changed is None and check:
            raise UserError("Check failed: new events changed no user's answer.")
        if check:
            self._context.emit({"step": "check", "passed": True}, "\nCheck passed.")
        return cast[0] if changed is None else changed

    def _scene(self, user: Id, client: Client) -> bool:
        before = client.recommend(user, _ADS_SHOWN)
        since = time.monotonic() - self._began
        self._show(
            "before", before, f"Ads for user {user}, {since:.0f} s after the start:", seconds=since
        )
        key = id_keys([user])[0]
        [view] = view_users([user], self._states, self._model, self._settings)
        events = list(self._browse(user, before, view.clock))
        sent = time.perf_counter()
        client.track_many(events)
        while stored_headers(self._states, key)["events"][0] < view.events + len(events):
            if time.perf_counter() - sent > _PATIENCE_SECONDS:
                raise UserError(
                    f"Check failed: an event was not in Redis {_PATIENCE_SECONDS} s on."
                )
            time.sleep(0.002)
        after = client.recommend(user, _ADS_SHOWN)
        delay = 1000 * (time.perf_counter() - sent)
        changed = not _ranked_alike(before, after)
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
            yield Event(user, behavior, clock + step, category, brand)

    def _rows(self, response: Response) -> Any:
        return find_all(self._model.catalog.lookup, id_keys([it.ad for it in response.items])[0])

    def _label(self, axis: int, row: int) -> dict[str, Any]:
        if row == MISSING:
            return {"id": None, "name": None}
        labels = self._model.axis_labels[axis]
        [id_] = given_ids(labels, np.array([row], np.int32))
        return {"id": id_, "name": labels["name"][int(row)].as_py()}

    def _show(self, step: str, response: Response, heading: str, **facts: object) -> None:
        learnt, lines = response.score == "click-rate", [f"\n{heading}"]
        rows = self._rows(response)
        cards, titles = self._model.catalog.cards[rows], self._model.ad_labels["name"].take(rows)
        for item, card, title in zip(response.items, cards, titles.to_pylist(), strict=True):
            about = [
                f"{name} {_spelt(self._label(axis, card[name]))}"
                for axis, name in enumerate(_AXES)
                if card[name] != MISSING
            ]
            score = f"{item.ctr:6.2%} click rate" if learnt else f"{item.ctr:.3f} interest"
            name = f"{_printable(title)}: " if title else ""
            lines.append(f"  ad {item.ad!s:<10}{score}   {name}{', '.join(about)}")
        if not learnt and step == "before":
            lines.append("  (With no impression log, the score is not a learned click rate.)")
        record = {"step": step, "user": response.user, "items": response.items, **facts}
        self._context.emit(record, "\n".join(lines))


def _ranked_alike(before: Response, after: Response) -> bool:
    """An ad that exploration put in is there by chance, and proves no change."""
    lists = ([it.ad for it in each.items if it.propensity is None] for each in (before, after))
    return all(old == new for old, new in zip(*lists, strict=False))


def _spelt(label: dict[str, Any]) -> str:
    return _printable(str(label["name"] or label["id"]))


def _printable(text: str) -> str:
    """A catalog's text must not steer the terminal."""
    return "".join(it if it.isprintable() else " " for it in text)
