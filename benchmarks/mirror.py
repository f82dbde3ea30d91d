"""Mirrors TPC-H's `orders` from PostgreSQL, beside `replace`, and holds the figures against their targets."""

import argparse
import signal
import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from statistics import median

from benchmarks import CACHE, tables
from benchmarks.data import Data
from benchmarks.environments import compile_headrace
from benchmarks.measure import Failed
from benchmarks.mirrored import CHANGES, Orders, Run, new_copy
from benchmarks.oracle import Wrong
from benchmarks.proxy import LatencyProxy
from benchmarks.results import describe_machine

SINKS = ("postgres", "duckdb", "delta")
NEW, RELOAD = "replace, new table", "replace, reload"
FIRST, SAME, CHANGED, RESUMED = "first load", "no change", "100 changes", "first load, after a kill at 80%"
_STEPS = 20
"""The commits of the first load that is killed."""
_RUNS = ["Sink", "Run", "Seconds", "Peak MB", "MB reported", "MB received", "MB sent"]


@dataclass
class SinkBench:
    """The runs into one sink. Each list or dictionary is by the name of a run."""

    orders: Orders
    sink: str
    timeout: float
    timed: dict[str, list[Run]] = field(default_factory=lambda: defaultdict(list))
    proxied: dict[str, Run] = field(default_factory=dict)
    grown: dict[str, Run] = field(default_factory=dict)

    def time(self) -> None:
        with new_copy(self.orders, self.sink, "replace", self.timeout, None) as copy:
            runs = {NEW: copy.run(), RELOAD: copy.run()}
        for name, run in (runs | self._mirror(None)).items():
            print(f"{self.sink:9} {name:20} {run.seconds:.2f} s", file=sys.stderr)
            self.timed[name].append(run)

    def count_bytes(self) -> None:
        with LatencyProxy(self.orders.database.server.port, 0) as proxy:
            start = partial(new_copy, self.orders, self.sink, timeout=self.timeout, proxy=proxy)
            with start("replace") as copy:
                self.proxied[NEW] = copy.run()
                copy.check(hashes=True)
            self.proxied |= self._mirror(proxy)
            with start({"mode": "mirror", "chunk_rows": max(self.orders.rows // _STEPS, 1)}) as copy:
                copy.kill_after(0.8 * self.proxied[NEW].received)
                self.proxied[RESUMED] = copy.run()
                copy.check(hashes=True)

    def weigh_grown(self) -> None:
        with new_copy(self.orders, self.sink, "mirror", self.timeout, None) as copy:
            self.grown[FIRST] = copy.run()
            self.orders.change()
            self.grown[CHANGED] = copy.run(CHANGES)

    def runs(self, times: int) -> Iterator[list[str]]:
        for name in (NEW, RELOAD, FIRST, SAME, CHANGED, RESUMED):
            cost, traffic = ["", ""], ["", "", ""]
            if name in self.timed:
                spread = [run.seconds for run in self.timed[name]]
                cost = [f"{median(spread):.2f} ({min(spread):.2f} to {max(spread):.2f})", f"{self._peak(name):.0f}"]
            if run := self.proxied.get(name):
                traffic = [f"{amount / 1e6:.2f}" for amount in (run.bytes_read, run.received, run.sent)]
            yield [self.sink, name, *cost, *traffic]
        for name, run in self.grown.items():
            figures = [f"{run.seconds:.2f}", f"{run.megabytes:.0f}", f"{run.bytes_read / 1e6:.2f}", "", ""]
            yield [self.sink, f"{name}, {times} times the rows", *figures]

    def targets(self) -> Iterator[tuple[str, float, float, str]]:
        """Yield the name of each figure, its value, its limit, and the format of both."""
        seconds = {name: median(run.seconds for run in runs) for name, runs in self.timed.items()}
        wire = {name: run.received + run.sent for name, run in self.proxied.items()}
        for name, limit in ((CHANGED, 0.03), (SAME, 0.005), (RESUMED, 0.4)):
            yield f"{name}: bytes both ways, of a reload's", wire[name] / wire[NEW], limit, ".2%"
        if self.sink == "postgres":
            for name in (CHANGED, SAME):
                yield f"{name}: time, of a reload's", seconds[name] / seconds[RELOAD], 0.5, ".2f"
        yield f"{FIRST}: time, of that of replace into a new table", seconds[FIRST] / seconds[NEW], 1.3, ".2f"
        yield "peak MB of the mirror's runs", max(map(self._peak, (FIRST, SAME, CHANGED))), 400, ".0f"
        for name, run in self.grown.items():
            yield f"{name}: growth of memory", run.megabytes / self._peak(name) - 1, 0.2, ".0%"

    def _peak(self, name: str) -> float:
        return median(run.megabytes for run in self.timed[name])

    def _mirror(self, proxy: LatencyProxy | None) -> dict[str, Run]:
        with new_copy(self.orders, self.sink, "mirror", self.timeout, proxy) as copy:
            runs = {FIRST: copy.run(), SAME: copy.run(dict.fromkeys(CHANGES, 0))}
            self.orders.change()
            runs[CHANGED] = copy.run(CHANGES)
            if proxy:
                copy.check(hashes=True)
        return runs


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.mirror", description=__doc__)
    add = parser.add_argument
    add("--scale", type=float, default=1, help="the TPC-H scale factor (default: 1)")
    add("--sinks", nargs="+", choices=SINKS, default=SINKS, help="default: all")
    add("--repeats", type=int, default=3, help="rounds of the timed runs (default: 3)")
    add("--grow", type=int, default=1, metavar="TIMES", help="measure memory at this many times the rows too, as 10")
    add("--timeout", type=float, default=600, help="seconds for one run (default: 600)")
    options = parser.parse_args()
    if min(options.scale, options.repeats, options.grow, options.timeout) <= 0:
        parser.error("--scale, --repeats, --grow and --timeout must be positive")
    compile_headrace()
    # So that the server and the running contender are stopped on the way out.
    signal.signal(signal.SIGTERM, signal.default_int_handler)

    problems = []
    with Data(CACHE) as data:
        orders = Orders(data.database("orders", options.scale))
        benches = [SinkBench(orders, sink, options.timeout) for sink in options.sinks]
        steps = [*[SinkBench.time] * options.repeats, SinkBench.count_bytes]
        for step in [*steps, SinkBench.weigh_grown] if options.grow > 1 else steps:
            if step is SinkBench.weigh_grown:
                orders.grow(options.grow)
            for bench in list(benches):
                try:
                    step(bench)
                except (Failed, Wrong) as problem:
                    problems.append(f"To {bench.sink}: {problem}")
                    # Its other figures stand if only the large table failed.
                    if step is not SinkBench.weigh_grown:
                        benches.remove(bench)
    print(f"TPC-H `orders` at scale {options.scale:g} on {describe_machine()}.")
    print(f"Seconds and memory are medians of {options.repeats}. Bytes are the source's, in a run through a proxy.\n")
    runs = tables.table(_RUNS, [row for bench in benches for row in bench.runs(options.grow)])
    targets = [(f"{bench.sink}: {figure}", *rest) for bench in benches for figure, *rest in bench.targets()]
    print(runs, tables.targets(targets), *problems, sep="\n\n")
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
