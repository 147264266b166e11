"""What the system knows about users, with their ids as they were given."""

from collections.abc import Iterator, Sequence

import numpy as np
from msgspec import Struct

from freshrank.core.ids import id_keys
from freshrank.core.lookup import ABSENT
from freshrank.core.model import Model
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


def view_users(
    users: Sequence[Id], states: UserStates, model: Model, settings: Settings
) -> Iterator[UserView]:
    portraitist, keys = Portraitist(model, rules_from(settings)), id_keys(users)[0]
    for user, key, stored in zip(users, keys.tolist(), states.fetch(keys), strict=True):
        if not stored:
            yield UserView(user, 0, 0, 0, [], [], [])
            continue
        try:
            portrait = portraitist.draw(key, stored)
        except UnreadableStateError as error:
            raise UserError(str(error)) from None
        categories, brands = (
            _spell(interests, axis, states, model)
            for axis, interests in enumerate(portrait.interests)
        )
        recall = model.ad_labels["id"].take(portrait.recall).to_pylist()
        yield UserView(
            user, portrait.events, portrait.shown, portrait.clicked, categories, brands, recall
        )


def _spell(interests: Interests, axis: int, states: UserStates, model: Model) -> list[Interest]:
    labels = model.axis_labels[axis].take(np.maximum(interests.rows, 0)).to_pylist()
    new = states.names(interests.keys[interests.rows == ABSENT].tolist())
    sources = (*ORIGINS, *model.sources)
    columns = zip(labels, *(column.tolist() for column in interests), strict=True)
    return [
        Interest(new.get(key, key), round(score, 6), sources[origin])
        if row == ABSENT
        else Interest(label["id"], round(score, 6), sources[origin], label["name"])
        for label, key, row, score, origin in columns
    ]
