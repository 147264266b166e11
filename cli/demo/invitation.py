"""What the demo says when it stays up: where the console is, and what else to try."""

import os
from pathlib import Path
from shlex import quote
from urllib.parse import urlencode

from freshrank.cli.common import Context
from freshrank.cli.demo.traffic import VISITS_PER_SECOND
from freshrank.cli.stack import local_stack
from freshrank.schemas.messages import Id
from freshrank.schemas.settings import Settings


def invite(context: Context, settings: Settings, user: Id, simulates: bool) -> None:
    run = "./run" if Path("run").is_file() and os.access("run", os.X_OK) else "freshrank"
    http, named = local_stack(settings).addresses()["http"], quote(str(user))
    console = f"{http}/#playground?{urlencode({'user': user})}"
    key = ' -H "Authorization: Bearer $YOUR_API_KEY"' if settings.serve.key else ""
    tries = [
        f"{run} recommend {named}",
        f"{run} user show {named}",
        f"{run} status",
        f"curl{key} '{http}/v1/recommend?{urlencode({'user': user, 'n': 5})}'",
    ]
    lines = ["\nIn another terminal, try:", *(f"  {line}" for line in tries), ""]
    if simulates:
        lines.append(
            f"Simulated users now make about {VISITS_PER_SECOND} visits a second, in an experiment."
        )
    lines += ["Everything stays up until you press Ctrl-C.", "", f"Open the console: {console}"]
    record = {"step": "ready", "console": console, "http": http, "try": tries}
    context.emit(record | {"simulated_traffic": simulates}, "\n".join(lines))
