"""Loads the issues of each repository from a slow API: one request at a time, and several at once."""

import argparse
import sys
import tempfile
from pathlib import Path
from statistics import median

from benchmarks import ROOT, tables
from benchmarks.environments import compile_headrace
from benchmarks.measure import Failed, measure
from benchmarks.oracle import Wrong
from benchmarks.results import describe_machine
from benchmarks.task import Command
from tests.support.api import ApiServer
from tests.support.projects import HEADRACE, ProjectFiles
from tests.support.tracker import Tracker

_HEADER = ["Concurrency", "Seconds", "Times as fast", "Requests", "Most at once"]


def load(tracker: Tracker, concurrency: int, is_declared: bool, timeout: float) -> float:
    """Return the seconds of a first incremental load. Raises Failed, or Wrong unless the sink has the API's rows."""
    with tempfile.TemporaryDirectory() as temporary:
        project = ProjectFiles(Path(temporary), api=tracker.catalog(is_declared, concurrency=concurrency))
        project.source("issues", "api", watermark_columns="updated")
        project.sink("stored", "issues", write_strategy="append")
        tracker.server.requests.clear()
        tracker.most_at_once = 0
        command = Command([HEADRACE, "run", "--json"], {"PYTHONPATH": str(ROOT / "src")})
        seconds = measure(command, project.root, timeout).seconds
        if project.output("stored").to_pylist() != tracker.rows():
            raise Wrong("the sink does not have the API's rows, in their order")
        return seconds


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.children", description=__doc__)
    add = parser.add_argument
    add("--parents", type=int, default=200, help="how many repositories (default: 200)")
    add("--pages", type=int, default=2, help="pages of 50 issues in each (default: 2)")
    add("--latency", type=float, default=50, help="milliseconds before each answer (default: 50)")
    add("--concurrency", nargs="+", type=int, default=[4], help="values to try beside 1 (default: 4)")
    add("--declared", action="store_true", help="declare the schemas")
    add("--runs", type=int, default=1, help="rounds (default: 1)")
    add("--timeout", type=float, default=600, help="seconds for one run (default: 600)")
    options = parser.parse_args()
    if min(options.parents, options.pages, options.runs, options.timeout, *options.concurrency) <= 0:
        parser.error("counts and --timeout must be positive")
    compile_headrace()

    seconds: dict[int, list[float]] = {concurrency: [] for concurrency in (1, *options.concurrency)}
    counts = {}
    with ApiServer() as server:
        tracker = Tracker(server, page_size=50)
        tracker.latency = max(options.latency, 0) / 1000
        for number in range(options.parents):
            tracker.add_repo(f"org/repo{number}", *range(50 * options.pages))
        for concurrency in [*seconds] * options.runs:
            try:
                seconds[concurrency].append(load(tracker, concurrency, options.declared, options.timeout))
            except (Failed, Wrong) as problem:
                print(f"With a concurrency of {concurrency}: {problem}")
                return 1
            counts[concurrency] = [f"{len(server.requests):,}", str(tracker.most_at_once)]
    rows = [
        [str(concurrency), f"{median(own):.2f}", f"{median(seconds[1]) / median(own):.2f}", *counts[concurrency]]
        for concurrency, own in seconds.items()
    ]
    print(
        f"{options.parents} parents of {options.pages} pages, {options.latency:g} ms away, on {describe_machine()}.\n"
    )
    print(tables.table(_HEADER, rows))
    return 0


if __name__ == "__main__":
    sys.exit(main())
