"""The endpoints that change the catalog and profiles, and that show and forget a user."""

from contextlib import closing

from freshrank.core.ids import id_key
from freshrank.schemas.calls import Forgotten, UserQuery
from freshrank.schemas.settings import Settings
from freshrank.serving.http.endpoints import Endpoint
from freshrank.serving.users import UserView, view_users
from freshrank.stores import erasures
from freshrank.stores.ledger import Ledgers
from freshrank.stores.models import LiveModel
from freshrank.stores.redis_client import connect
from freshrank.stores.user_states import UserStates


def user_endpoints(settings: Settings, live: LiveModel) -> list[Endpoint]:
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
