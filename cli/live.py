"""`stream`, `serve` and `recommend`."""

from contextlib import closing
from typing import TYPE_CHECKING, Annotated

import typer

from freshrank.cli.common import Context, command, typed_id
from freshrank.cli.stack import local_stack, with_services, with_spark
from freshrank.schemas.errors import UserError
from freshrank.schemas.messages import MAX_ITEMS, Response

if TYPE_CHECKING:
    from freshrank.streaming.reconcile import Standing

app = typer.Typer()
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
        parts.append(f"{dead:,} dead letters (see `freshrank dead-letters list`)")
    return ", ".join([*parts, f"{standing.lag:,} records waiting."])


@app.command()
@command
def serve(context: Context) -> None:
    """Answer requests, from the topic and over HTTP."""
    from freshrank.serving import service
    from freshrank.serving.http.guard import ApiKeys

    ApiKeys(context.settings.serve)  # refuses unsafe settings before anything listens
    settings = with_services(context.settings, "kafka", "redis")
    topic, processes = settings.kafka.topic("requests"), local_stack(settings).processes
    service.serve(
        settings,
        lambda url: processes.announce("http", url),
        lambda url: context.emit({"serving": topic, "http": url}, f"Serving {topic} and {url}"),
    )


@app.command()
@command
def recommend(
    context: Context,
    users: Annotated[list[str], typer.Argument(metavar="USER...")],
    n: Annotated[int, typer.Option("-n", min=1, max=MAX_ITEMS, help="How many ads.")] = 10,
    slot: Annotated[str | None, typer.Option(help="Where the ads will be shown.")] = None,
    timeout: Annotated[float, typer.Option(min=0, help="Seconds to wait for an answer.")] = 30,
) -> None:
    """Ask for users' best ads, through the topics."""
    from freshrank.serving.topic_client import TopicClient

    ids = [typed_id(user) for user in users]
    with closing(TopicClient(with_services(context.settings, "kafka"))) as client:
        for response in client.recommend(ids, n, slot, timeout):
            if response.error:
                raise UserError(response.error)
            context.emit(response, _describe(response))


def _describe(response: Response) -> str:
    learnt = response.score == "click-rate"
    heading = "click rate" if learnt else "interest score (not a learned click rate)"
    note = f", fallback: {response.fallback}" if response.fallback else ""
    lines = [f"User {response.user} (model {response.model}{note})", f"  {'ad':<16}{heading}"]
    lines += [f"  {it.ad!s:<16}{it.ctr:{'.2%' if learnt else '.4f'}}" for it in response.items]
    return "\n".join(lines)
