"""`catalog` and `profiles`."""

import math
import sys
from typing import TYPE_CHECKING, Annotated, Any, get_args

import typer
from msgspec.structs import asdict

from freshrank.cli.common import Context, command, typed_id
from freshrank.cli.stack import with_deployment
from freshrank.schemas.changes import AdChange, ProfileChange, ProfileField
from freshrank.schemas.errors import UserError

if TYPE_CHECKING:
    from freshrank.stores.models.tables import AdView

app = typer.Typer()
catalog = typer.Typer(name="catalog", help="Change ads while they serve.", no_args_is_help=True)
profiles = typer.Typer(name="profiles", help="Change users' profiles.", no_args_is_help=True)
app.add_typer(catalog)
app.add_typer(profiles)

Ads = Annotated[list[str], typer.Argument(metavar="AD...")]
File = Annotated[str, typer.Argument(metavar="FILE")]
IdOption = Annotated[str | None, typer.Option(metavar="ID")]
Amount = Annotated[float | None, typer.Option(min=0, metavar="AMOUNT")]


@catalog.command()
@command
def pause(context: Context, ads: Ads) -> None:
    """Stop serving ads, within a second."""
    _change_ads(context, [AdChange(typed_id(ad), "paused") for ad in ads])


@catalog.command()
@command
def resume(context: Context, ads: Ads) -> None:
    """Serve paused or removed ads again."""
    _change_ads(context, [AdChange(typed_id(ad), "active") for ad in ads])


@catalog.command()
@command
def remove(context: Context, ads: Ads) -> None:
    """Stop serving ads, and take them off every list."""
    _change_ads(context, [AdChange(typed_id(ad), "removed") for ad in ads])


@catalog.command("set")
@command
def set_ad(
    context: Context,
    ad: Annotated[str, typer.Argument(metavar="AD")],
    category: IdOption = None,
    brand: IdOption = None,
    campaign: IdOption = None,
    advertiser: IdOption = None,
    price: Amount = None,
    bid: Amount = None,
    title: str | None = None,
    clear: Annotated[
        list[str] | None, typer.Option(metavar="FIELD", help="Leave this field empty.")
    ] = None,
) -> None:
    """Add an ad, or change some of its fields."""
    ids = {"category": category, "brand": brand, "campaign": campaign, "advertiser": advertiser}
    known: dict[str, Any] = {name: it if it is None else typed_id(it) for name, it in ids.items()}
    known |= {"price": price, "bid": bid, "title": title and _text(title)}
    fields = {name: value for name, value in known.items() if value is not None}
    if not all(math.isfinite(amount or 0) for amount in (price, bid)):
        raise UserError("A price or a bid is a number of zero or more.")
    for name in clear or ():
        if name not in known or known[name] is not None:
            raise UserError(f"--clear takes a field that is not also set: {', '.join(known)}.")
        fields[name] = None
    if not fields:
        raise UserError(f"Give something to change: --{', --'.join(known)} or --clear.")
    _change_ads(context, [AdChange(typed_id(ad), **fields)])


@catalog.command("load")
@command
def load_ads(context: Context, file: File) -> None:
    """Add and change the ads of an ads table. No ad is resumed or removed."""
    _load(context, file, "ads")


@catalog.command()
@command
def show(context: Context, ads: Ads) -> None:
    """Show ads as workers have them: the live model's, with every change."""
    from freshrank.stores.models.tables import view_ads

    ids = [typed_id(ad) for ad in ads]
    for view in view_ads(with_deployment(context.settings, "kafka", reads=["catalog"]), ids):
        context.emit(view, _describe(view))


@profiles.command("set")
@command
def set_profile(
    context: Context,
    user: Annotated[str, typer.Argument(metavar="USER")],
    pairs: Annotated[list[str], typer.Argument(metavar="FIELD=VALUE...")],
) -> None:
    """Change some of a user's profile fields. FIELD= clears one."""
    from freshrank.stores.changes import publish_changes

    names, change = get_args(ProfileField), ProfileChange(typed_id(user), {})
    for pair in pairs:
        name: Any
        name, equals, value = pair.partition("=")
        if not equals or name not in names:
            raise UserError(f"{pair!r} is not FIELD=VALUE. The fields are {', '.join(names)}.")
        change.fields[name] = _text(value) or None
    publish_changes(with_deployment(context.settings, "kafka"), [change])
    context.emit(change, f"Set {', '.join(change.fields)} of user {change.user}.")


@profiles.command("load")
@command
def load_profiles(context: Context, file: File) -> None:
    """Add and change the profiles of a profiles table."""
    _load(context, file, "profiles")


def _text(text: str) -> str:
    if text != text.encode(errors="replace").decode():
        raise UserError(f"{text!r} is not UTF-8.")
    return text


def _change_ads(context: Context, changes: list[AdChange]) -> None:
    from freshrank.stores.changes import publish_changes
    from freshrank.stores.models.tables import view_ads

    settings = with_deployment(context.settings, "kafka")
    publish_changes(settings, changes)
    # Showing the outcome gives away a mistyped id, but a pause must not depend on a model.
    try:
        views = list(view_ads(settings, [change.ad for change in changes]))
    except UserError as error:
        print(f"Cannot look the ads up: {error}", file=sys.stderr)
        for change in changes:
            context.emit(change, f"Ad {change.ad}: the change is sent.")
        return
    for view in views:
        context.emit(view, _describe(view))


def _load(context: Context, file: str, kind: str) -> None:
    from freshrank.stores.changes import publish_changes
    from freshrank.stores.changes.loading import table_changes
    from freshrank.stores.progress import progress
    from freshrank.stores.tables import ingest_file

    settings = with_deployment(context.settings, "kafka")
    table = ingest_file(file, settings, kind)
    if table.rows and len(table.columns) < 2:
        raise UserError(
            f"{file} has ids, but no column to set. Name yours with "
            f"--set data.{kind}.columns.FIELD=NAME."
        )
    with progress(f"Sending the {kind}", table.rows) as advance:
        sent = publish_changes(settings, table_changes(table, advance))
    context.emit({"sent": sent, "rejected": table.rejected}, f"Sent {sent:,} {kind}.")


def _describe(view: "AdView") -> str:
    if view.origin == "unknown":
        waiting = "" if view.status == "active" else f", and will be {view.status} if it comes"
        return (
            f"Ad {view.ad} is not in the catalog{waiting}. "
            "`catalog set` adds an ad, given its --category, --brand or --title."
        )
    fields = [f"{name} {it!r}" for name, it in [*asdict(view).items()][3:] if it is not None]
    return ", ".join([f"Ad {view.ad}: {view.status}", view.origin, *fields])
