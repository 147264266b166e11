"""`user show` and `user forget`."""

from contextlib import closing
from typing import TYPE_CHECKING, Annotated

import typer

from freshrank.cli.archive import erase_from_archive
from freshrank.cli.common import Context, command, typed_id
from freshrank.cli.stack import with_deployment, with_services

if TYPE_CHECKING:
    from freshrank.serving.users import UserView

app = typer.Typer(name="user", help="Show or forget users.", no_args_is_help=True)
Users = Annotated[list[str], typer.Argument(metavar="USER...")]
_SHOWN = 10


@app.command()
@command
def show(context: Context, users: Users) -> None:
    """Show users' interest and recall set."""
    from freshrank.serving.users import view_users
    from freshrank.stores.kafka import FOLLOWED
    from freshrank.stores.ledger import Ledgers
    from freshrank.stores.models import LiveModel
    from freshrank.stores.redis_client import connect
    from freshrank.stores.user_states import UserStates

    ids = [typed_id(user) for user in users]
    with closing(connect(with_services(context.settings, "redis"))) as client:
        settings = with_deployment(context.settings, reads=FOLLOWED)
        Ledgers(client, settings).read()
        states, model = UserStates(client, settings), LiveModel(settings, ranks=False).current()
        for view in view_users(ids, states, model, settings):
            context.emit(view, _describe(view))


def _describe(view: "UserView") -> str:
    if not (view.events or view.recall):
        return f"User {view.user}: no events."
    lines = [f"User {view.user}: {view.events:,} events"]
    for title, interests in (("Categories", view.categories), ("Brands", view.brands)):
        lines += [f"  {title}"] * bool(interests)
        lines += [
            f"    {it.id!s:<14}{it.score:<9.4f}{it.source:<10}{it.name or ''}".rstrip()
            for it in interests[:_SHOWN]
        ]
    ads = ", ".join(map(str, view.recall[:_SHOWN]))
    return "\n".join([*lines, f"  Recall set of {len(view.recall)} ads, starting {ads}"])


@app.command()
@command
def forget(context: Context, users: Users) -> None:
    """Erase users' state and archived rows for good: a rebuild does not bring them back."""
    from freshrank.core.ids import id_key
    from freshrank.stores import erasures
    from freshrank.stores.changes.following import Following
    from freshrank.stores.changes.summary import summary_file
    from freshrank.stores.redis_client import connect
    from freshrank.stores.user_states import UserStates

    ids = [typed_id(user) for user in users]
    settings = with_deployment(context.settings, "kafka", "redis")
    with closing(connect(settings)) as client:
        erasures.forget(settings, UserStates(client, settings), map(id_key, ids))
    erase_from_archive(settings)
    if summary_file(settings, settings.kafka.topic("profiles")).exists():
        Following(settings).edits()  # rewrites that file, even if no worker runs
    for user in ids:
        context.emit({"user": user, "forgotten": True}, f"Forgot user {user}.")
