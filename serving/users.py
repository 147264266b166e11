"""What the system knows about users, with their ids as they were given."""

import time
from collections.abc import Iterator, Sequence

import numpy as np
from msgspec import Struct

from freshrank.core.ids import id_keys
from freshrank.core.lookup import ABSENT
from freshrank.core.model import Model, given_ids
from freshrank.core.portrait import Interests, Portraitist
from freshrank.core.rules import rules_from
from freshrank.core.taste import ORIGINS
from freshrank.core.update import UnreadableStateError
from freshrank.schemas.errors import UserError
from freshrank.schemas.messages import Id
from freshrank.schemas.settings import Settings
from freshrank.stores.user_states import UserStates


class Interest(Struct, omit_defaults=True):
    id: Id
    score: float
    source: str
    name: str | None = None


class UserView(Struct):
    user: Id
    events: int
    impressions: int
    clicks: int
    categories: list[Interest]
    brands: list[Interest]
    recall: list[Id]
    clock: int  # the Unix second as of which the user's requests are ranked


def view_users(
    users: Sequence[Id], states: UserStates, model: Model, settings: Settings
) -> Iterator[UserView]:
    portraitist, keys = Portraitist(model, rules_from(settings)), id_keys(users)[0]
    now = int(time.time())
    for user, key, stored in zip(users, keys.tolist(), states.fetch(keys), strict=True):
        if not stored:
            yield UserView(user, 0, 0, 0, [], [], [], now)
            continue
        try:
            portrait = portraitist.draw(key, stored, now)
        except UnreadableStateError as error:
            raise UserError(str(error)) from None
        categories, brands = (
            _spell(interests, axis, states, model)
            for axis, interests in enumerate(portrait.interests)
        )
        recall = given_ids(model.ad_labels, portrait.recall)
        counts = (portrait.events, portrait.shown, portrait.clicked)
        yield UserView(user, *counts, categories, brands, recall, portrait.moment)


def _spell(interests: Interests, axis: int, states: UserStates, model: Model) -> list[Interest]:
    labels, rows = model.axis_labels[axis], np.maximum(interests.rows, 0)
    ids, names = given_ids(labels, rows), labels["name"].take(rows).to_pylist()
    new = states.names(interests.keys[interests.rows == ABSENT].tolist())
    sources = (*ORIGINS, *model.sources)
    columns = zip(ids, names, *(column.tolist() for column in interests), strict=True)
    return [
        Interest(new.get(key, key), round(score, 6), sources[origin])
        if row == ABSENT
        else Interest(id_, round(score, 6), sources[origin], name)
        for id_, name, key, row, score, origin in columns
        if row != ABSENT or key >= 0 or key in new  # a hash whose text has expired tells nothing
    ]
