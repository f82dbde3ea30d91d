"""Runs the jobs with the working tree and with an earlier commit, in turns: `python -m benchmarks.baseline`."""

import argparse
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

from benchmarks import CACHE, ROOT, tables
from benchmarks.data import Data
from benchmarks.environments import BASELINE, compile_headrace, source_of
from benchmarks.job import Contender, Job
from benchmarks.jobs import JOBS
from benchmarks.oracle import Oracle
from benchmarks.race import Race
from benchmarks.results import Outcome, describe_machine
from benchmarks.task import Command, Place, Task

_LONG_JOBS = ("spark", "spark-driver", "growth", "mysql-growth")
_HEADER = ["Job", "Contender", "Seconds now", "Baseline", "Ratio", "Peak MB now", "Baseline", "Verdict"]


def from_source(contender: Contender, source: Path, name: str) -> Contender:
    """Return the same contender, with Headrace imported from the folder `source`."""

    def prepare(task: Task, place: Place) -> Command:
        command = contender.prepare(task, place)
        return replace(command, environment={**command.environment, "PYTHONPATH": str(source)})

    return replace(contender, name=name, prepare=prepare)


def compare(race: Race, job: Job, baseline: Path) -> list[tuple[str, Outcome, Outcome]]:
    """Run each of a job's Headrace contenders twice over, and return its name, its outcome and the baseline's."""
    names, pairs = [], []
    for contender in job.contenders:
        if contender.role == "headrace":
            names.append(name := contender.name)
            pairs += [from_source(contender, ROOT / "src", name), from_source(contender, baseline, f"{name} before")]
    outcomes = race.run(replace(job, contenders=tuple(pairs))).outcomes
    return [(name, outcomes[name], outcomes[f"{name} before"]) for name in names]


def figures(now: Outcome, before: Outcome) -> list[str]:
    """Return the cells of one comparison. A side is faster only if its slowest run beat the other's fastest."""
    for side, outcome in (("now", now), ("baseline", before)):
        if outcome.status != "ok":
            return ["", "", "", "", "", f"{side}: {tables.PROBLEMS[outcome.status]}: {outcome.note}"]
    if len(now.times) < 2:
        verdict = "one run"
    elif min(now.times) > max(before.times):
        verdict = "**slower**"
    else:
        verdict = "faster" if max(now.times) < min(before.times) else "ranges overlap"
    times = [f"{side.seconds:.2f} ({min(side.times):.2f} to {max(side.times):.2f})" for side in (now, before)]
    return [*times, f"{now.seconds / before.seconds:.2f}", f"{now.megabytes:,.0f}", f"{before.megabytes:,.0f}", verdict]


def main() -> int:
    names = [job.name for job in JOBS]
    parser = argparse.ArgumentParser("python -m benchmarks.baseline", description=__doc__.partition(":")[0])
    add = parser.add_argument
    add("--commit", default=BASELINE, help=f"the baseline (default: {BASELINE})")
    add("--only", nargs="+", choices=names, metavar="JOB", help=f"default: all but {', '.join(_LONG_JOBS)}")
    add("--scale", type=float, default=0.3, help="the TPC-H scale factor (default: 0.3)")
    add("--runs", type=int, help="rounds of each job (default: 3, and 7 if short)")
    add("--timeout", type=float, default=90, help="seconds for one run (default: 90)")
    options = parser.parse_args()
    if min(options.scale, options.timeout) <= 0 or (options.runs is not None and options.runs <= 0):
        parser.error("--scale, --runs and --timeout must be positive")
    try:
        baseline = source_of(options.commit)
    except subprocess.CalledProcessError:
        parser.error(f"git's history has no commit {options.commit}")
    compile_headrace()
    # So that the server and the running contender are stopped on the way out.
    signal.signal(signal.SIGTERM, signal.default_int_handler)

    chosen = options.only or [name for name in names if name not in _LONG_JOBS]
    with Data(CACHE) as data:
        race = Race(data, Oracle(data), CACHE / "work", options.scale, options.runs, options.timeout)
        jobs = (replace(job, most_runs=None) for job in JOBS if job.name in chosen)
        found = [(job.name, *pair) for job in jobs for pair in compare(race, job, baseline)]
    print(f"The working tree against {options.commit}, at TPC-H scale {options.scale:g} on {describe_machine()}.\n")
    print(tables.table(_HEADER, [[job, name, *figures(now, before)] for job, name, now, before in found]))
    return 0 if all(now.status == before.status == "ok" for _, _, now, before in found) else 1


if __name__ == "__main__":
    sys.exit(main())
