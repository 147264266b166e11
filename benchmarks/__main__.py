"""`./run bench [NAME...] [--json]`."""

import argparse
import importlib
import sys
from contextlib import redirect_stdout

import msgspec
from rich.console import Console
from rich.table import Table

from benchmarks import rig
from benchmarks.result import Result
from freshrank.schemas.errors import UserError

# Each gives the figure that it is named after, and related ones.
BENCHMARKS = {
    "stream-throughput": "stream:throughput",
    "stream-bad-records": "stream:throughput_with_bad_records",
    "stream-extremes": "stream:extremes",
    "freshness-p99": "freshness:run",
    "serve-throughput": "serve:throughput",
    "topics-p99": "serve:round_trip",
    "http-p99": "http:round_trip",
    "http-throughput": "http:throughput",
    "http-streaming-p99": "http_streaming:round_trip",
    "request-variants": "variants:run",
    "worker-start": "starts:worker",
    "command-start": "starts:commands",
    "shapes": "shapes:run",
    "redis-memory": "memory:run",
    "feast": "feast_peer:run",
    "replay-throughput": "stream:replay_speed",
    "learning-p99": "learning:delay",
    "drift": "drift:run",
    "pause-p99": "catalog:pause",
    "closed-loop": "closed_loop:run",
    "lr": "lr:run",
    "rankers": "rankers:run",
    "gap": "gap:run",
    "als": "als:run",
    "recall": "recall:run",
}
# These run only when named. What follows the function is its argument.
FULL_SIZE = {f"full-size-{percent}": f"full_size:run:{percent}" for percent in (1, 10, 100)}


def main() -> None:
    parser = argparse.ArgumentParser(prog="./run bench", description="Run nothing else meanwhile.")
    known = BENCHMARKS | FULL_SIZE
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(known))
    parser.add_argument("--json", action="store_true", help="print JSON Lines")
    parser.add_argument("--no-baseline", action="store_true", help="skip the plain pipeline")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - known.keys():
        parser.error(f"no benchmark {min(unknown)}; choose from {', '.join(known)}")
    rig.with_baseline = not arguments.no_baseline
    results: list[Result] = []
    output = sys.stdout
    with rig.lifetime, redirect_stdout(sys.stderr):
        for name in arguments.names or BENCHMARKS:
            module, function, *given = known[name].split(":")
            measure = getattr(importlib.import_module(f"benchmarks.{module}"), function)
            for result in measure(*given):
                results.append(result)
                if arguments.json:
                    print(msgspec.json.encode(result).decode(), file=output, flush=True)
    if not arguments.json:
        Console().print(_table(results))


def _table(results: list[Result]) -> Table:
    def spelt(value: float | None) -> str:
        return "" if value is None else f"{value:,.0f}" if value >= 1000 else f"{value:.4g}"

    table = Table("name", "value", "unit", "baseline", "value / baseline", "note")
    for it in results:
        ratio = spelt(it.value / it.baseline) if it.baseline else ""
        table.add_row(it.name, spelt(it.value), it.unit, spelt(it.baseline), ratio, it.note)
    return table


if __name__ == "__main__":
    try:
        main()
    except UserError as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
