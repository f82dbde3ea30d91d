"""Runs a job: its contenders take turns, round after round."""

import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from benchmarks.data import Data
from benchmarks.job import Job
from benchmarks.lane import Lane
from benchmarks.measure import Failed, complaint
from benchmarks.oracle import Oracle, Wrong
from benchmarks.results import JobResult, Outcome, describe_machine
from benchmarks.task import Unable

_FAR_BEHIND = 3
_STATUSES = {Unable: "unable", Failed: "failed", Wrong: "wrong"}


@dataclass(frozen=True)
class Race:
    data: Data
    oracle: Oracle
    folder: Path
    scale: float
    runs: int | None
    timeout: float

    def run(self, job: Job) -> JobResult:
        now = datetime.now(UTC).isoformat(timespec="seconds")
        outcomes = {contender.name: Outcome(measured_at=now) for contender in job.contenders}
        self.folder.mkdir(parents=True, exist_ok=True)
        with ExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=self.folder)))
            lanes = []
            for number, contender in enumerate(job.contenders):
                lane = Lane(contender, contender.task or job.task, self.scale, self.data, folder / str(number))
                stack.callback(lane.close)
                with self._recording(job, lane, outcomes[contender.name]):
                    lane.set_up(self._timeout(lane))
                    outcomes[contender.name].note = lane.note
                    lanes.append(lane)
            runs = self.runs or job.runs
            for turn in range(min(runs, job.most_runs or runs)):
                for lane in lanes:
                    with self._recording(job, lane, outcomes[lane.contender.name]):
                        self._run_once(job, lane, outcomes[lane.contender.name])
                    lane.clear()
                lanes = [lane for lane in lanes if outcomes[lane.contender.name].status == "ok"]
                if turn == 0:
                    lanes = _without_slow_peers(job, lanes, outcomes)
        return JobResult(self.scale, describe_machine(), outcomes)

    def _timeout(self, lane: Lane) -> float:
        return self.timeout * max(lane.task.size, 1)

    def _run_once(self, job: Job, lane: Lane, outcome: Outcome) -> None:
        sample = lane.run(self._timeout(lane))
        outcome.times.append(sample.seconds)
        outcome.peaks.append(sample.peak_bytes)
        if sample.traffic_bytes is not None and (lane.task.reads_server or lane.task.sink == "postgres"):
            outcome.traffic.append(sample.traffic_bytes)
        _say(job, lane, f"{sample.seconds:.2f} s, {sample.peak_bytes / 1e6:.0f} MB")
        if lane.contender.writes and len(outcome.times) == 1:
            outcome.rows = self.oracle.check(lane.task, lane.scale, lane.place)

    @contextmanager
    def _recording(self, job: Job, lane: Lane, outcome: Outcome) -> Iterator[None]:
        try:
            yield
        except (Unable, Failed, Wrong) as problem:
            outcome.status, outcome.note = _STATUSES[type(problem)], str(problem)
            if isinstance(problem, Wrong) and (said := complaint(lane.place.folder)):
                outcome.note += f", with exit status 0 after `{said}`"
            _say(job, lane, f"{outcome.status}: {outcome.note}")
            if not isinstance(problem, Unable):
                kept = self.folder / "failures" / job.name / lane.contender.name
                shutil.rmtree(kept, ignore_errors=True)
                shutil.copytree(lane.place.folder, kept, ignore=shutil.ignore_patterns("out", "*.parquet", "*.csv"))


def _without_slow_peers(job: Job, lanes: list[Lane], outcomes: dict[str, Outcome]) -> list[Lane]:
    """Return the lanes, less the peers that are far behind the fastest and that no target names."""
    peers = {lane: outcomes[lane.contender.name].seconds for lane in lanes if lane.contender.role == "peer"}
    slow = {lane for lane, seconds in peers.items() if seconds > _FAR_BEHIND * min(peers.values())}
    named = {target.against for target in job.targets}
    return [lane for lane in lanes if lane not in slow or lane.contender.name in named]


def _say(job: Job, lane: Lane, text: str) -> None:
    print(f"{job.name:18} {lane.contender.name:22} {text}", file=sys.stderr)
