"""Loads many small PostgreSQL tables over a slow link, with the working tree and with an earlier commit."""

import argparse
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from benchmarks import CACHE, ROOT, tables
from benchmarks.data import Data
from benchmarks.environments import BASELINE, compile_headrace, source_of
from benchmarks.measure import Failed, measure
from benchmarks.oracle import Wrong
from benchmarks.proxy import LatencyProxy
from benchmarks.results import describe_machine
from benchmarks.small_tables import check_copies
from benchmarks.task import Command
from tests.support.postgres import Database
from tests.support.projects import HEADRACE, ProjectFiles

SINKS = ("duckdb", "postgres")
PHASES = ("first load", "nothing new")
_TABLE = """
    CREATE TABLE {name} (id bigint PRIMARY KEY, name text, amount numeric(12, 2), updated_at timestamp);
    INSERT INTO {name} SELECT n, md5('{name}' || n), n * 1.25, timestamp '2025-01-01' + n * interval '1 hour'
    FROM generate_series(1, {rows}) AS n;
    ANALYZE {name}
"""
_HEADER = ["Sink", "Run", "Version", "Seconds", "Times as fast"]
_HEADER += ["Source round trips", "Sink round trips", "Source connections", "Sink connections"]


@dataclass(frozen=True)
class Version:
    """The folder that Headrace is imported from, and the flags of its run."""

    name: str
    source: Path
    flags: tuple[str, ...] = ()


@dataclass(frozen=True)
class Cost:
    """One run: its time, and the round trips and the peak of open connections of the source and of the sink."""

    seconds: float
    round_trips: tuple[int, int]
    connections: tuple[int, int]


class Bench:
    """A database of small tables, each of which is appended to a sink by its watermark."""

    def __init__(self, data: Data, count: int, rows: int, latency: float, timeout: float) -> None:
        self._server, self._latency, self._timeout = data.server, latency, timeout
        self._source = self._server.create_database()
        self._names = [f"t{number:03}" for number in range(count)]
        self._source.execute(";".join(_TABLE.format(name=name, rows=rows) for name in self._names))

    def load(self, version: Version, sink: str) -> list[Cost]:
        """Run each of PHASES into a new sink. Raises Failed, or Wrong if the sink then differs from the source."""
        with (
            tempfile.TemporaryDirectory() as temporary,
            LatencyProxy(self._server.port, self._latency) as near,
            LatencyProxy(self._server.port, self._latency) as far,
        ):
            folder = Path(temporary)
            target = self._server.create_database() if sink == "postgres" else folder / "sink.duckdb"
            project = ProjectFiles(folder, origin=_catalog(self._source, near), target=_catalog(target, far))
            for name in self._names:
                project.source(name, "origin", watermark_columns="updated_at")
                project.sink(f"{name}_copy", name, "target", table=name, write_strategy="append")
            command = Command([HEADRACE, "run", "--json", *version.flags], {"PYTHONPATH": str(version.source)})
            costs = []
            for phase in PHASES:
                near.reset()
                far.reset()
                seconds = measure(command, folder, self._timeout).seconds
                print(f"{sink:9} {phase:12} {version.name:24} {seconds:.2f} s", file=sys.stderr)
                trips, peaks = (near.round_trips, far.round_trips), (near.peak_connections, far.peak_connections)
                costs.append(Cost(seconds, trips, peaks))
                check_copies(self._source, target, self._names)
            return costs


def _catalog(store: Database | Path, proxy: LatencyProxy) -> dict[str, object]:
    if isinstance(store, Path):
        return {"type": "duckdb", "path": str(store)}
    return {"type": "postgres", **store.options, "port": proxy.port}


def report(sink: str, rounds: dict[str, list[list[Cost]]]) -> Iterator[list[str]]:
    """Yield a row for each phase and version. The first version is the baseline of the ratios."""
    for number, phase in enumerate(PHASES):
        runs = {name: [costs[number] for costs in found] for name, found in rounds.items()}
        before = next(iter(runs.values()))
        for name, costs in runs.items():
            seconds = median(cost.seconds for cost in costs)
            trips, peaks = ["", ""], ["", ""]
            for side in (0, 1):
                count, earlier = (median(cost.round_trips[side] for cost in each) for each in (costs, before))
                if earlier:
                    trips[side] = f"{count:,.0f} ({count / earlier:.0%})"
                    peaks[side] = str(max(cost.connections[side] for cost in costs))
            ratio = median(cost.seconds for cost in before) / seconds
            yield [sink, phase, name, f"{seconds:.2f}", f"{ratio:.2f}", *trips, *peaks]


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.latency", description=__doc__)
    add = parser.add_argument
    add("--commit", default=BASELINE, help=f"the baseline (default: {BASELINE})")
    add("--tables", type=int, default=100, help="how many tables (default: 100)")
    add("--rows", type=int, default=100, help="rows in each (default: 100)")
    add("--latency", type=float, default=20, help="milliseconds added to each round trip (default: 20)")
    add("--sinks", nargs="+", choices=SINKS, default=SINKS, help="default: both")
    add("--jobs", nargs="*", type=int, default=[8], help="values of --jobs to try beside the default (default: 8)")
    add("--runs", type=int, default=1, help="rounds (default: 1)")
    add("--timeout", type=float, default=600, help="seconds for one run (default: 600)")
    options = parser.parse_args()
    if min(options.tables, options.rows, options.runs, options.timeout, *options.jobs) <= 0 or options.latency < 0:
        parser.error("counts and --timeout must be positive, and --latency must not be negative")
    try:
        versions = [Version(options.commit, source_of(options.commit)), Version("working tree", ROOT / "src")]
    except subprocess.CalledProcessError:
        parser.error(f"git's history has no commit {options.commit}")
    versions += [Version(f"working tree, --jobs {n}", ROOT / "src", ("--jobs", str(n))) for n in options.jobs]
    compile_headrace()
    # So that the server and the running contender are stopped on the way out.
    signal.signal(signal.SIGTERM, signal.default_int_handler)

    rows, problems = [], []
    with Data(CACHE) as data:
        bench = Bench(data, options.tables, options.rows, options.latency / 1000, options.timeout)
        for sink in options.sinks:
            rounds: dict[str, list[list[Cost]]] = {}
            for version in versions * options.runs:
                try:
                    costs = bench.load(version, sink)
                except (Failed, Wrong) as problem:
                    problems.append(f"{version.name}, to {sink}: {problem}")
                else:
                    rounds.setdefault(version.name, []).append(costs)
            if next(iter(rounds), None) == options.commit:
                rows += report(sink, rounds)
    print(f"{options.tables} tables of {options.rows} rows, {options.latency:g} ms away, on {describe_machine()}.")
    print("Round trips are totals, with their share of the baseline's. Connections are the most open at once.\n")
    print(tables.table(_HEADER, rows), *problems, sep="\n\n")
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
