"""Mirrors 100 and 500 small PostgreSQL tables, and again with nothing new, and holds the times against their limits."""

import argparse
import json
import signal
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from statistics import median
from typing import NamedTuple

from benchmarks import CACHE, ROOT, tables
from benchmarks.data import Data
from benchmarks.environments import compile_headrace
from benchmarks.measure import Failed, measure
from benchmarks.oracle import Wrong
from benchmarks.results import describe_machine
from benchmarks.small_tables import check_copies, create_varied
from benchmarks.task import Command
from tests.support.postgres import Database
from tests.support.projects import HEADRACE

TARGETS = ("duckdb", "postgres", "delta", "sqlite")
FEW, MANY = 100, 500
_ROWS = range(100, 1001)
_MOST_GROWTH, _MOST_SHARE = 6, 1 / 3
_RUNS = ["Target", "Tables", "First run", "Nothing new", "Share of the first"]


class Times(NamedTuple):
    """The seconds of a first run, and of the next one."""

    first: float
    unchanged: float


class Bench:
    """A database of small tables."""

    def __init__(self, data: Data, count: int, timeout: float) -> None:
        self._server, self._timeout = data.server, timeout
        self._source = self._server.create_database()
        self._names = create_varied(self._source, count, _ROWS)

    def mirror(self, kind: str) -> Times:
        """Mirror it twice into a new target. Raises Failed, or Wrong if that then differs from the source."""
        with tempfile.TemporaryDirectory() as temporary:
            folder = Path(temporary)
            if kind == "postgres":
                target = self._server.create_database()
                url = target.url
            else:
                target = folder / ("lake" if kind == "delta" else f"copy.{kind}")
                url = f"delta://{target}" if kind == "delta" else str(target)
            command = Command([HEADRACE, "mirror", self._source.url, url, "--json"], {"PYTHONPATH": str(ROOT / "src")})
            times = Times(*(measure(command, folder, self._timeout).seconds for _ in Times._fields))
            written = [sink["rows_written"] for sink in json.loads((folder / "stdout").read_text())["sinks"]]
            if written != [0] * len(self._names):
                raise Wrong(f"with nothing new, it reported {sum(written)} rows for {len(written)} tables")
            check_copies(self._source, target, self._names)
        if isinstance(target, Database):
            Database(self._server, "postgres").execute(f"DROP DATABASE {target.name} WITH (FORCE)")
        print(f"{kind:9} {len(self._names)} tables: {times.first:.2f} s, {times.unchanged:.2f} s", file=sys.stderr)
        return times


def runs(kind: str, rounds: Mapping[int, Sequence[Times]]) -> Iterator[list[str]]:
    """Yield a row for each number of tables."""
    for count, times in rounds.items():
        spreads = [f"{median(each):.2f} ({min(each):.2f} to {max(each):.2f})" for each in zip(*times, strict=True)]
        middle = _medians(times)
        yield [kind, str(count), *spreads, f"{middle.unchanged / middle.first:.2f}"]


def figures(kind: str, rounds: Mapping[int, Sequence[Times]]) -> list[tuple[str, float, float, str]]:
    """Return the figures that have a limit, as `tables.targets` takes them."""
    few, many = _medians(rounds[FEW]), _medians(rounds[MANY])
    return [
        (f"{kind}, first run: {MANY} tables against {FEW}", many.first / few.first, _MOST_GROWTH, ".2f"),
        (f"{kind}, nothing new: {MANY} tables against {FEW}", many.unchanged / few.unchanged, _MOST_GROWTH, ".2f"),
        (f"{kind}, {MANY} tables: nothing new against the first run", many.unchanged / many.first, _MOST_SHARE, ".2f"),
    ]


def _medians(times: Sequence[Times]) -> Times:
    return Times(*map(median, zip(*times, strict=True)))


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.many_tables", description=__doc__)
    add = parser.add_argument
    add("--targets", nargs="+", choices=TARGETS, default=TARGETS, help="default: all")
    add("--repeats", type=int, default=3, help="rounds (default: 3)")
    add("--timeout", type=float, default=600, help="seconds for one run (default: 600)")
    options = parser.parse_args()
    if min(options.repeats, options.timeout) <= 0:
        parser.error("--repeats and --timeout must be positive")
    compile_headrace()
    # So that the server and the running contender are stopped on the way out.
    signal.signal(signal.SIGTERM, signal.default_int_handler)

    measured, problems = {}, []
    with Data(CACHE) as data:
        benches = {count: Bench(data, count, options.timeout) for count in (FEW, MANY)}
        for kind in options.targets:
            rounds: dict[int, list[Times]] = {count: [] for count in benches}
            try:
                for count in [*benches] * options.repeats:
                    rounds[count].append(benches[count].mirror(kind))
            except (Failed, Wrong) as problem:
                problems.append(f"To {kind}: {problem}")
            else:
                measured[kind] = rounds
    print(f"Tables of {_ROWS[0]} to {_ROWS[-1]:,} rows on {describe_machine()}.")
    print(f"Seconds are medians of {options.repeats}.\n")
    times = tables.table(_RUNS, [row for each in measured.items() for row in runs(*each)])
    limits = tables.targets(figure for each in measured.items() for figure in figures(*each))
    print(times, limits, *problems, sep="\n\n")
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
