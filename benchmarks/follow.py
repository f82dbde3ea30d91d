"""Follows TPC-H's `orders` by the log under pgbench, and measures how soon a change shows and how memory grows."""

import argparse
import json
import os
import signal
import subprocess
import sys
import time
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import accumulate
from statistics import median, quantiles

from benchmarks import CACHE, tables
from benchmarks.data import Data
from benchmarks.environments import compile_headrace
from benchmarks.measure import Failed, resident_bytes
from benchmarks.mirrored import COMMAND, Copy, Orders, new_copy
from benchmarks.results import describe_machine

SINKS = ("postgres", "duckdb", "delta")
_RATE = 500

# One client, so that the new keys commit in their order. The comment of a new row is the time of its transaction.
_SCRIPT = r"""
\set key random(0, :last / 32 - 1) * 32 + random(0, 7)
BEGIN;
UPDATE orders SET o_totalprice = o_totalprice + 1 WHERE o_orderkey = :key;
INSERT INTO orders VALUES (nextval('keys'), 1, 'O', 1, current_date, '1-URGENT', 'Clerk', 0, extract(epoch FROM now()));
COMMIT;
"""


@dataclass(frozen=True)
class Round:
    """What one round reported, and when."""

    ended: float
    seconds: float
    inserted: int
    megabytes: float


@contextmanager
def running(arguments: list, **keywords) -> Iterator[subprocess.Popen]:
    with subprocess.Popen(arguments, **keywords) as process:
        try:
            yield process
        finally:
            process.terminate()


def follow(copy: Copy, rounds: int) -> tuple[list[Round], list[float]]:
    """Return the rounds, and the time of each transaction. The sink is compared with the source at the end."""
    database, seen = copy.orders.database, []
    ((last,),) = database.execute("SELECT max(o_orderkey) FROM orders")
    database.execute(f"DROP SEQUENCE IF EXISTS keys; CREATE SEQUENCE keys START {last + 1}")
    (script := copy.folder / "script.sql").write_text(_SCRIPT)
    pgbench = [database.server.binaries / "pgbench", "-n", "-f", script, f"-Dlast={last}", "-M", "prepared"]
    pgbench += [f"--rate={_RATE}", "--time=1000000", database.admin_url]
    command, environment = [*COMMAND.arguments, "--follow", "--every", "1s"], os.environ | COMMAND.environment
    with running(command, cwd=copy.folder, env=environment, stdout=subprocess.PIPE) as process:

        def next_round() -> Round:
            report = json.loads(process.stdout.readline())
            if not report["ok"]:
                raise Failed(report["diagnostics"][0]["message"])
            inserted = report["sinks"][0]["rows_inserted"]
            return Round(time.time(), report["seconds"], inserted, resident_bytes(process.pid) / 1e6)

        next_round()
        with running(pgbench, stdout=subprocess.DEVNULL):
            seen += (next_round() for _ in range(rounds))
        seen += (next_round() for _ in range(2))
    copy.check(hashes=True)
    times = database.execute(f"SELECT o_comment::float8 FROM orders WHERE o_orderkey > {last} ORDER BY o_orderkey")
    return seen, [moment for (moment,) in times]


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.follow", description=__doc__)
    add = parser.add_argument
    add("--scale", type=float, default=1, help="the TPC-H scale factor (default: 1)")
    add("--sinks", nargs="+", choices=SINKS, default=SINKS, help="default: all")
    add("--rounds", type=int, default=1000, help="a second each (default: 1000)")
    options = parser.parse_args()
    compile_headrace()
    signal.signal(signal.SIGTERM, signal.default_int_handler)

    rows, targets = [], []
    with Data(CACHE, logical=True) as data:
        orders = Orders(data.database("orders", options.scale), is_logged=True)
        for sink in options.sinks:
            with new_copy(orders, sink, "mirror", 600, None, changes="log") as copy:
                copy.run()
                rounds, times = follow(copy, options.rounds)
            shown = list(accumulate(each.inserted for each in rounds))
            delays = [rounds[bisect_right(shown, number)].ended - moment for number, moment in enumerate(times)]
            tenth, slow = max(len(rounds) // 10, 1), quantiles(delays, n=20)[-1]
            early, late = (median(r.megabytes for r in part) for part in (rounds[tenth : 2 * tenth], rounds[-tenth:]))
            figures = (median(each.seconds for each in rounds), median(delays), slow, max(delays))
            rate = len(times) / (times[-1] - times[0])
            rows.append([sink, f"{rate:.0f}", *(f"{value:.2f}" for value in figures), f"{early:.0f}", f"{late:.0f}"])
            targets.append((f"{sink}: seconds until 95% of the changes show", slow, 3, ".2f"))
            targets.append((f"{sink}: growth of memory", late / early - 1, 0.1, ".0%"))
    print(f"TPC-H `orders` at scale {options.scale:g}, {options.rounds} rounds, on {describe_machine()}.\n")
    header = ["Sink", "Transactions a second", "Seconds a round", "Median delay", "95%", "Longest"]
    print(tables.table([*header, "MB, second tenth", "MB, last tenth"], rows), tables.targets(targets), sep="\n\n")
    return 0


if __name__ == "__main__":
    sys.exit(main())
