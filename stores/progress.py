"""Progress of long work, on stderr: a live bar on a terminal, plain lines elsewhere."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import Progress, SpinnerColumn, TimeElapsedColumn

stderr = Console(stderr=True, highlight=False, markup=False, emoji=False, soft_wrap=True)
_PLAIN_LINE_SECONDS = 10


@contextmanager
def progress(label: str, total: float | None = None) -> Iterator[Callable[[float], None]]:
    """Shows a step while it runs, and yields a function that advances it by an amount."""
    started = reported = time.monotonic()
    columns = (SpinnerColumn(), *Progress.get_default_columns()[1:3], TimeElapsedColumn())
    bar = Progress(*columns, console=stderr, transient=True, disable=not stderr.is_terminal)
    task = bar.add_task(label, total=total)

    def advance(amount: float) -> None:
        nonlocal reported
        bar.advance(task, amount)
        if bar.disable and time.monotonic() - reported > _PLAIN_LINE_SECONDS:
            reported = time.monotonic()
            done = bar.tasks[0].completed
            stderr.print(f"  {label}: " + (f"{done / total:.0%}" if total else f"{done:,.0f}"))

    stderr.print(f"{label} ...")
    with bar:
        yield advance
    if (seconds := time.monotonic() - started) > 2:
        stderr.print(f"  took {seconds:.0f} s", style="dim")
