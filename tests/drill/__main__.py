"""./run drill"""

import argparse
import json
import random
import signal
import sys
from pathlib import Path
from statistics import median

from freshrank.schemas.errors import UserError
from tests.drill.faults import KINDS, NEEDS_CLUSTER, plan
from tests.drill.rig import running_rig
from tests.drill.run import drill
from tests.drill.soak import soak
from tests.drill.waiting import Miss

# The replay must outlast the faults. What is left of it then goes at full speed.
_SPARE_SECONDS, _SECONDS_PER_FAULT = 900, 12


def _arguments():
    parser = argparse.ArgumentParser("./run drill", description="Break every part, under load.")
    add = parser.add_argument
    add("--seed", type=int, default=0)
    add("--faults", type=int, default=200, metavar="N", help="how many (default: 200)")
    add("--kinds", nargs="+", choices=KINDS, metavar="KIND", help=f"of: {', '.join(KINDS)}")
    add("--single", action="store_true", help="one broker, one Redis and local Spark")
    add("--target", type=float, default=30, metavar="SECONDS", help="to recover (default: 30)")
    add("--soak", type=float, nargs="?", const=20, metavar="MINUTES", help="watch memory instead")
    add("--logs", type=Path, metavar="DIR", help="keep every process's log there")
    add("--json", action="store_true", help="print JSON Lines")
    given = parser.parse_args()
    impossible = NEEDS_CLUSTER if given.single else set()
    if asked := impossible & set(given.kinds or ()):
        parser.error(f"{', '.join(asked)} needs the cluster: leave out --single")
    if given.faults < 0 or given.seed < 0 or (given.soak is not None and given.soak <= 0):
        parser.error("--faults and --seed are 0 or more, and --soak is above 0")
    given.kinds = [name for name in KINDS if name in (given.kinds or KINDS.keys() - impossible)]
    return given


def _kind_rows(outcomes):
    for name in KINDS:
        if own := [it for it in outcomes if it.kind == name]:
            seconds = [it.seconds for it in own if it.seconds is not None]
            yield {
                "kind": name,
                "count": len(own),
                "median_seconds": round(median(seconds), 1) if seconds else None,
                "worst_seconds": max(seconds, default=None),
                "evidence": [it.evidence for it in own],
            }


def _print_table(rows):
    lines = [[name.replace("_", " ") for name in row if name != "evidence"] for row in rows[:1]]
    lines += [[str(cell) for name, cell in row.items() if name != "evidence"] for row in rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for first, *rest in lines:
        print(first.ljust(widths[0]), *map(str.rjust, rest, widths[1:]), sep="  ")


def main():
    given = _arguments()
    for stop in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop, signal.default_int_handler)
    seconds = _SPARE_SECONDS + (
        given.soak * 60 if given.soak else _SECONDS_PER_FAULT * given.faults
    )
    with running_rig(given.seed, not given.single, seconds, given.logs) as rig:
        if given.soak:
            rows, result = soak(rig, given.soak)
        else:
            faults = plan(given.kinds, given.faults, random.Random(given.seed))
            result = drill(rig, faults, given.seed, given.target)
            rows = list(_kind_rows(result.outcomes))
    totals = {"seed": given.seed, "faults": len(result.outcomes), **result.totals}
    if given.json:
        for row in (*rows, {**totals, "misses": result.misses}):
            print(json.dumps(row))
    else:
        _print_table(rows)
        print(
            "", *(f"{name.replace('_', ' '):<24}{n:>10,}" for name, n in totals.items()), sep="\n"
        )
        print("", *(f"MISS: {it}" for it in result.misses), sep="\n")
        print("Failed." if result.misses else "Passed, on simulated data.")
    return bool(result.misses)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (Miss, UserError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
