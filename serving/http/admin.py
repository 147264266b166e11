"""The endpoints that change the catalog and profiles, and that show and forget a user."""

from contextlib import closing, suppress
from typing import Any

import anyio

from freshrank.core.ids import id_key
from freshrank.core.portrait import Portraitist
from freshrank.core.rules import rules_from
from freshrank.core.update import UnreadableStateError
from freshrank.schemas.calls import Accepted, Forgotten, UserQuery
from freshrank.schemas.changes import AdChange, ProfileChange
from freshrank.schemas.settings import Settings
from freshrank.serving.http.endpoints import Endpoint
from freshrank.serving.http.intake import KAFKA_AWAY, one_or_many
from freshrank.serving.publisher import Publisher
from freshrank.serving.users import UserView, view_users
from freshrank.stores import erasures
from freshrank.stores.changes import change_records
from freshrank.stores.ledger import Ledgers
from freshrank.stores.models import LiveModel
from freshrank.stores.redis_client import connect
from freshrank.stores.user_states import UserStates


def change_endpoints(publisher: Publisher) -> list[Endpoint]:
    async def accept(given: Any) -> Accepted:
        changes = given if isinstance(given, list) else [given]
        checked = await anyio.to_thread.run_sync(lambda: list(change_records(changes)))
        # One record, which Kafka takes whole or not at all.
        topic, record = checked[0][0], b"\n".join(part for _, part in checked)
        await publisher.publish(topic, [(b"", record)], partition=0)
        return Accepted(len(changes))

    failures = {422: "One of the changes breaks a rule, so none was sent"} | KAFKA_AWAY
    return [
        Endpoint("POST", path, accept, "admin", summary, one_or_many(kind), Accepted, failures)
        for path, kind, summary in (
            ("/v1/catalog", AdChange, "Add, change, pause or remove ads"),
            ("/v1/profiles", ProfileChange, "Set fields of users' profiles"),
        )
    ]


def user_endpoints(settings: Settings, live: LiveModel) -> list[Endpoint]:
    # Compiling at the first call would hold the GIL against every request meanwhile.
    with suppress(UnreadableStateError):
        Portraitist(live.current(), rules_from(settings)).draw(0, b"no state", 0)

    def show(query: UserQuery) -> UserView:
        with closing(connect(settings)) as client:
            Ledgers(client, settings).read()
            [view] = view_users(
                [query.user], UserStates(client, settings), live.current(), settings
            )
        return view

    def forget(query: UserQuery) -> Forgotten:
        with closing(connect(settings)) as client:
            erasures.forget(settings, UserStates(client, settings), [id_key(query.user)])
        return Forgotten(query.user, True)

    unreadable = {422: "The stored state has another format"}
    return [
        Endpoint("GET", "/v1/user", show, "admin", "Show a user", UserQuery, UserView, unreadable),
        Endpoint("DELETE", "/v1/user", forget, "admin", "Forget a user", UserQuery, Forgotten),
    ]
