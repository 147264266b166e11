"""`stream`, `serve` and `recommend`."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from freshrank.cli.common import Context, command, typed_id
from freshrank.cli.stack import local_stack, with_services, with_spark
from freshrank.schemas.calls import new_id
from freshrank.schemas.errors import UserError
from freshrank.schemas.messages import MAX_ITEMS, Choice, Id, Request, Response

if TYPE_CHECKING:
    from freshrank.streaming.reconcile import Standing

app = typer.Typer()
_Ids = list[str] | None
_REPORT_SECONDS = 5


@app.command()
@command
def stream(
    context: Context,
    until_caught_up: Annotated[
        bool, typer.Option("--until-caught-up", help="Stop once the backlog is in Redis.")
    ] = False,
    accept_loss: Annotated[
        bool, typer.Option("--accept-loss", help="Go on without records that Kafka has lost.")
    ] = False,
    rebuild: Annotated[
        bool, typer.Option("--rebuild", help="Drop the state and derive it again from Kafka.")
    ] = False,
) -> None:
    """Keep each user's interest and recall set in Redis."""
    import time

    from freshrank.cli.monitoring import exposing_metrics
    from freshrank.stores.progress import stderr
    from freshrank.streaming import job

    settings = with_spark(with_services(context.settings, "kafka", "redis"), kafka=True)
    last, due = "", 0.0

    def report(standing: "Standing") -> None:
        nonlocal last, due
        if (text := _summary(standing)) != last and time.monotonic() > due:
            last, due = text, time.monotonic() + _REPORT_SECONDS
            stderr.print(text)

    with exposing_metrics(settings, "stream"):
        stderr.print("Starting the streaming job ...")
        standing = job.stream(
            settings,
            report,
            until_caught_up=until_caught_up,
            accept_loss=accept_loss,
            rebuild=rebuild,
        )
    record = {"events": 0, "dead_letters": 0, **standing.counts, "lag": standing.lag}
    context.emit(record, f"Caught up. {_summary(standing)}")


def _summary(standing: "Standing") -> str:
    counts = standing.counts
    parts = [f"{counts.get('events', 0):,} events applied"]
    parts += [f"{counts[name]:,} {name}" for name in ("impressions", "clicks") if counts.get(name)]
    if dead := counts.get("dead_letters"):
        parts.append(f"{dead:,} dead letters in all (see `freshrank dead-letters list`)")
    return ", ".join([*parts, f"{standing.lag:,} records waiting."])


@app.command()
@command
def serve(context: Context) -> None:
    """Answer requests, from the topic and over HTTP."""
    from freshrank.serving import service
    from freshrank.serving.http.guard import ApiKeys
    from freshrank.stores.progress import stderr

    ApiKeys(context.settings.serve)  # refuses unsafe settings before anything listens
    settings = with_services(context.settings, "kafka", "redis")
    topic, processes = settings.kafka.topic("requests"), local_stack(settings).processes
    stderr.print("Starting the worker. The first start compiles kernels, which takes a while ...")
    service.serve(
        settings,
        lambda url: processes.announce("http", url),
        lambda url: context.emit({"serving": topic, "http": url}, f"Serving {topic} and {url}"),
    )


def _listed(flag: str, help: str) -> Any:
    return typer.Option(flag, metavar="ID", help=f"{help} Repeat it for more.")


@app.command()
@command
def recommend(
    context: Context,
    users: Annotated[list[str], typer.Argument(metavar="USER...")],
    n: Annotated[int, typer.Option("-n", min=1, max=MAX_ITEMS, help="How many ads.")] = 10,
    slot: Annotated[str | None, typer.Option(help="Where the ads will be shown.")] = None,
    categories: Annotated[_Ids, _listed("--category", "Only ads of this category.")] = None,
    brands: Annotated[_Ids, _listed("--brand", "Only ads of this brand.")] = None,
    no_categories: Annotated[_Ids, _listed("--exclude-category", "Not this category.")] = None,
    no_brands: Annotated[_Ids, _listed("--exclude-brand", "Not this brand.")] = None,
    no_ads: Annotated[_Ids, _listed("--exclude-ad", "Not this ad.")] = None,
    min_price: Annotated[float | None, typer.Option(min=0, help="The lowest price.")] = None,
    max_price: Annotated[float | None, typer.Option(min=0, help="The highest price.")] = None,
    candidates: Annotated[_Ids, _listed("--candidate", "Rank this ad, with no recall.")] = None,
    max_per_category: Annotated[
        int | None, typer.Option(min=1, max=MAX_ITEMS, help="The most ads of one category.")
    ] = None,
    max_per_brand: Annotated[
        int | None, typer.Option(min=1, max=MAX_ITEMS, help="The most ads of one brand.")
    ] = None,
    explain: Annotated[bool, typer.Option("--explain", help="Say why each ad is there.")] = False,
    timeout: Annotated[float, typer.Option(min=0, help="Seconds to wait for an answer.")] = 30,
) -> None:
    """Ask for users' best ads, through the topics."""
    from freshrank.serving.client import Client

    requests = [
        Request(
            new_id(),
            typed_id(user),
            None if slot is None else typed_id(slot),
            n,
            include=_choice(categories, brands),
            exclude=_choice(no_categories, no_brands, no_ads),
            min_price=min_price,
            max_price=max_price,
            candidates=_typed(candidates),
            max_per_category=max_per_category,
            max_per_brand=max_per_brand,
            explain=explain,
        )
        for user in users
    ]
    with Client(with_services(context.settings, "kafka").kafka, timeout=timeout) as client:
        for response in client.recommend_many(requests):
            if response.error:
                raise UserError(response.error)
            context.emit(response, _describe(response))


def _typed(ids: _Ids) -> list[Id] | None:
    return list(map(typed_id, ids)) if ids else None


def _choice(*lists: _Ids) -> Choice | None:
    return Choice(*map(_typed, lists)) if any(lists) else None


def _describe(response: Response) -> str:
    learnt = response.score == "click-rate"
    heading = "click rate" if learnt else "interest score (not a learned click rate)"
    note = f", fallback: {response.fallback}" if response.fallback else ""
    lines = [f"User {response.user} (model {response.model}{note})", f"  {'ad':<16}{heading}"]
    for it in response.items:
        line = f"  {it.ad!s:<15} {it.ctr:{'.2%' if learnt else '.4f'}}"
        if it.why:
            terms = (f"{term.feature} {term.value:+.2f}" for term in it.why.contributions)
            line += f"  from {it.why.source}: {', '.join(terms)}"
        lines.append(line)
    return "\n".join(lines if response.items else [lines[0], "  No ad fits the request."])
