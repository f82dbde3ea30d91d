"""Copies all of TPC-H, with its primary keys, from PostgreSQL to PostgreSQL, beside `psql`, Sling and dlt."""

import argparse
import os
import signal
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from benchmarks import CACHE, tables
from benchmarks.contenders import databases
from benchmarks.data import Data
from benchmarks.environments import compile_headrace
from benchmarks.measure import Failed, measure
from benchmarks.oracle import Wrong
from benchmarks.results import Outcome, describe_machine
from benchmarks.task import Command
from benchmarks.tpch import Tpch
from tests.support.postgres import Database


@dataclass(frozen=True)
class Copier:
    """A way to copy the database."""

    title: str
    prepare: Callable[[Tpch, Database, Path], Command]
    speedup: float | None = None
    """How many times as fast Headrace is to be. A floor has no target."""
    has_keys: bool = True


COPIERS = {
    "headrace": Copier("Headrace", databases.headrace),
    "psql": Copier("psql into psql", partial(databases.psql_pipes, has_keys=True)),
    "psql-no-keys": Copier("psql into psql, no keys", partial(databases.psql_pipes, has_keys=False), has_keys=False),
    "sling": Copier("Sling", databases.sling_replication, 3),
    "dlt-csv": Copier("dlt, CSV", partial(databases.dlt_pipeline, file_format="csv"), 1),
    "dlt-parquet": Copier("dlt, Parquet", partial(databases.dlt_pipeline, file_format="parquet"), 1),
}


def race(source: Tpch, copiers: Mapping[str, Copier], repeats: int, timeout: float) -> dict[str, Outcome]:
    """Let the copiers take turns. One that fails, or whose first copy is wrong, takes no further turn."""
    outcomes = {name: Outcome() for name in copiers}
    for _ in range(repeats):
        for name, outcome in outcomes.items():
            if outcome.status != "ok":
                continue
            try:
                _run_once(source, copiers[name], outcome, timeout)
                print(f"{name:14} {outcome.times[-1]:.2f} s, {outcome.peaks[-1] / 1e6:.0f} MB", file=sys.stderr)
            except (Failed, Wrong) as problem:
                outcome.status, outcome.note = "wrong" if isinstance(problem, Wrong) else "failed", str(problem)
                print(f"{name:14} {outcome.status}: {problem}", file=sys.stderr)
    return outcomes


def _run_once(source: Tpch, copier: Copier, outcome: Outcome, timeout: float) -> None:
    server = source.database.server
    admin, target = Database(server, "postgres"), server.create_database()
    try:
        with tempfile.TemporaryDirectory(prefix="headrace-database-") as folder:
            command = copier.prepare(source, target, Path(folder))
            # Or else the last contender's pages are written in this one's time.
            admin.execute("CHECKPOINT")
            os.sync()
            sample = measure(command, Path(folder), timeout)
        outcome.times.append(sample.seconds)
        outcome.peaks.append(sample.peak_bytes)
        if outcome.rows is None:
            outcome.rows = source.check(target, has_keys=copier.has_keys)
    finally:
        admin.execute(f"DROP DATABASE {target.name} WITH (FORCE)")


def _rows(outcomes: Mapping[str, Outcome]) -> Iterator[list[str]]:
    ours = outcomes.get("headrace")
    for name, outcome in outcomes.items():
        copier = COPIERS[name]
        if outcome.status != "ok":
            yield [copier.title, "", "", "", f"**{tables.PROBLEMS[outcome.status]}**: {outcome.note}"]
            continue
        seconds = f"{outcome.seconds:.2f} ({min(outcome.times):.2f} to {max(outcome.times):.2f})"
        is_compared = ours and ours.status == "ok" and ours is not outcome
        verdict = _verdict(copier, outcome.seconds / ours.seconds) if is_compared else ""
        yield [copier.title, seconds, f"{outcome.megabytes:,.0f}", f"{outcome.rows:,}", verdict]


def _verdict(copier: Copier, speedup: float) -> str:
    if copier.speedup is None:
        return f"{1 / speedup:.2f} times the time"
    word = "met" if speedup >= copier.speedup else "**missed**"
    return f"{speedup:.2f} times as fast (at least {copier.speedup:g}: {word})"


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.database", description=__doc__)
    add = parser.add_argument
    add("--scale", type=float, default=1, help="the TPC-H scale factor (default: 1)")
    add("--contenders", nargs="+", choices=COPIERS, default=list(COPIERS), help="default: all")
    add("--repeats", type=int, default=3, help="rounds (default: 3)")
    add("--timeout", type=float, default=600, help="seconds for one run (default: 600)")
    options = parser.parse_args()
    if min(options.scale, options.repeats, options.timeout) <= 0:
        parser.error("--scale, --repeats and --timeout must be positive")
    compile_headrace()
    # So that the server and the running contender are stopped on the way out.
    signal.signal(signal.SIGTERM, signal.default_int_handler)

    copiers = {name: COPIERS[name] for name in options.contenders}
    with Data(CACHE) as data:
        outcomes = race(Tpch.load(data, options.scale), copiers, options.repeats, options.timeout)
    print(f"TPC-H at scale {options.scale:g} on {describe_machine()}. Medians of {options.repeats}.\n")
    print(tables.table(["", "Seconds", "Peak MB", "Rows", "Headrace against it"], _rows(outcomes)))
    return 0 if all(outcome.status == "ok" for outcome in outcomes.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
