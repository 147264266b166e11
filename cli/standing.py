"""The part of `status` that asks the servers and the model store."""

import threading
from contextlib import closing
from typing import Any

from freshrank.schemas.errors import UserError
from freshrank.schemas.settings import Settings
from freshrank.stores.health import Health, HealthProbe
from freshrank.stores.logs import Redactor
from freshrank.stores.versions import Versions

_STORAGE_SECONDS = 3


def read_standing(settings: Settings) -> tuple[dict[str, Any], list[tuple[str, str]]]:
    """JSON fields, and the same as labelled rows. A part that is down leaves the rest known."""
    models: dict[str, str | None] = {"problem": "The model store did not answer in time."}
    # Remote storage retries for long, so it gets a thread that the command need not wait for.
    asking = threading.Thread(target=_ask_models, args=(settings, models), daemon=True)
    asking.start()
    with closing(HealthProbe(settings)) as probe:
        health = probe.read()
    asking.join(_STORAGE_SECONDS)
    redact, found = Redactor(settings), health.problems | {"models": models["problem"]}
    problems = {part: redact(problem) for part, problem in found.items() if problem}
    counted = "redis" not in problems
    fields = {
        "model": models.get("live"),
        "streaming": health.streaming,
        "workers": health.workers,
        "lag": health.lag,
        **{it: health.counts.get(it, 0) if counted else None for it in ("events", "dead_letters")},
        "problems": problems,
    }
    no_model = "unknown" if "models" in problems else "none: run `freshrank train DIR`"
    rows = [
        ("model", models.get("live") or no_model),
        ("stream", {True: "running", False: "not running", None: "unknown"}[health.streaming]),
        ("workers", "unknown" if health.workers is None else f"{health.workers} running"),
        ("lag", "unknown" if health.lag is None else f"{health.lag:,} records"),
        ("applied", _applied(health) if counted else "unknown"),
        *(("problem", problem) for problem in problems.values()),
    ]
    return fields, rows


def _ask_models(settings: Settings, answer: dict[str, str | None]) -> None:
    try:
        answer.update(live=Versions(settings).live_version(), problem=None)
    except UserError as error:
        answer.update(problem=str(error))


def _applied(health: Health) -> str:
    others = [it for it in ("impressions", "clicks", "dead_letters") if health.counts.get(it)]
    return ", ".join(
        f"{health.counts.get(kind, 0):,} {kind.replace('_', ' ')}" for kind in ("events", *others)
    )
