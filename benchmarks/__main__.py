"""The command line: `python -m benchmarks`."""

import argparse
import signal
import sys
import time
from dataclasses import replace
from pathlib import Path

from benchmarks import CACHE, ROOT, tables
from benchmarks.data import Data
from benchmarks.environments import compile_headrace
from benchmarks.job import Job
from benchmarks.jobs import JOBS
from benchmarks.oracle import Oracle
from benchmarks.pushdown import measure_pushdown
from benchmarks.race import Race
from benchmarks.report import all_tables, write_report
from benchmarks.results import Results

PUSHDOWN = "pushdown"


def parse() -> argparse.Namespace:
    names = [*(job.name for job in JOBS), PUSHDOWN]
    peers = sorted({contender.name for job in JOBS for contender in job.contenders if contender.role == "peer"})
    parser = argparse.ArgumentParser("python -m benchmarks", description="Headrace beside its floors and its peers.")
    add = parser.add_argument
    add("--only", nargs="+", choices=names, default=names, metavar="JOB", help=f"of: {', '.join(names)}")
    left_out = f"all, or some of: {'; '.join(peers)}. Their earlier figures at the same scale stay"
    add("--without-peers", nargs="*", choices=peers, metavar="PEER", help=left_out)
    add("--scale", type=float, default=1, help="the TPC-H scale factor (default: 1)")
    add("--pushdown-scale", type=float, help="that of the job pushdown (default: 0.1, or --scale if smaller)")
    add("--runs", type=int, help="rounds of each job; studies but compile have one (default: 3, and 7 if short)")
    add("--timeout", type=float, default=90, help="seconds for one run, more for a larger table (default: 90)")
    add("--results", type=Path, default=CACHE / "results.json", help="the file that collects the results")
    add("--generate", action="store_true", help="run nothing; make the input files of the jobs")
    add("--report", action="store_true", help="run nothing; print every table, and update docs/performance.md and .svg")
    options = parser.parse_args()
    if min(options.scale, options.timeout) <= 0 or (options.runs is not None and options.runs <= 0):
        parser.error("--scale, --runs and --timeout must be positive")
    if options.report and not options.results.exists():
        parser.error(f"{options.results} does not exist: run some jobs first")
    options.left_out = peers if options.without_peers == [] else options.without_peers or []
    return options


def run(options: argparse.Namespace, results: Results) -> bool:
    """Whether every result of Headrace's was right. A missed target is a figure, and no failure."""
    is_right = True
    compile_headrace()
    with Data(CACHE) as data:
        race = Race(data, Oracle(data), CACHE / "work", options.scale, options.runs, options.timeout)
        for job in (job for job in JOBS if job.name in options.only):
            start = time.monotonic()
            result = race.run(_without(job, options.left_out))
            results.add(job.name, result)
            results.save(options.results)
            print(f"\n{tables.details(job, results.jobs[job.name])}\n", flush=True)
            print(f"{job.name} took {time.monotonic() - start:.0f} s in all", file=sys.stderr)
            is_right &= all(result.outcomes[each.name].status == "ok" for each in job.contenders if each.role != "peer")
        if PUSHDOWN in options.only:
            results.pushdown = measure_pushdown(data, options.pushdown_scale or min(options.scale, 0.1))
            results.save(options.results)
            print(f"\n{tables.pushdown(results.pushdown)}")
            is_right &= all(each.is_right for found in results.pushdown.storages.values() for each in found.values())
    return is_right


def generate(options: argparse.Namespace) -> None:
    data = Data(CACHE)
    for job in (job for job in JOBS if job.name in options.only):
        for last in (contender.task or job.task for contender in job.contenders):
            for task in filter(None, (last.after, last)):
                # A server is loaded from the CSV file.
                data.file(task.table, round(options.scale * task.size, 9), "csv" if task.reads_server else task.source)


def _without(job: Job, names: list[str]) -> Job:
    return replace(job, contenders=tuple(contender for contender in job.contenders if contender.name not in names))


def main() -> int:
    options = parse()
    results = Results.load(options.results)
    if options.report:
        write_report(results, JOBS, ROOT / "docs" / "performance.md")
        print(all_tables(results, JOBS))
        return 0
    if options.generate:
        generate(options)
        return 0
    # So that the server and the running contender are stopped on the way out.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    return 0 if run(options, results) else 1


if __name__ == "__main__":
    sys.exit(main())
