"""`learning`."""

import time

import typer

from freshrank.cli.common import Context, command
from freshrank.schemas.errors import UserError
from freshrank.schemas.learning import Status

app = typer.Typer()
_SERVING = {
    "online": "the online weights",
    "offline": "the offline weights",
    "interest": "interest",
}


@app.command()
@command
def learning(context: Context) -> None:
    """Show what online learning has learnt, and which weights serve."""
    from freshrank.stores.learnt import read_status

    status = read_status(context.settings)
    if status is None:
        cure = "`freshrank stream` does it" if context.settings.learn.enabled else "it is off"
        raise UserError(f"Online learning has not run yet: {cure} (`learn.enabled`).")
    unused = "\nWorkers with these settings use no online weights: `learn.serve` is off."
    context.emit(status, _describe(status) + ("" if context.settings.learn.serve else unused))


def _describe(status: Status) -> str:
    since = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(status.updated))
    rows = {
        "learner": f"running, {status.lag:,} records waiting"
        if status.running
        else f"stopped since {since}",
        "examples": f"{status.examples:,}, with {status.clicks:,} clicks",
        "changed": f"{status.weights:,} weights, and the counts of {status.ads:,} ads",
    }
    if status.online_loss is not None:
        rows["log loss"] = f"{status.online_loss:.5f} online, {status.offline_loss:.5f} offline"
    rows |= {name.replace("_", " "): f"{count:,}" for name, count in sorted(status.joins.items())}
    heading = f"{status.version} ranks by {_SERVING[status.serving]}, because {status.reason}."
    return "\n".join([heading, *(f"  {name:<28}{text}" for name, text in rows.items())])
