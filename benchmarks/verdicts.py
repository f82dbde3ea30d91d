"""A job's targets, held against what was measured."""

from dataclasses import dataclass

from benchmarks.job import FASTEST_PEER, Job, Target
from benchmarks.results import JobResult


@dataclass(frozen=True)
class Verdict:
    target: Target
    against: str | None
    value: float | None
    """None if a contender that it needs has no right result."""
    is_against_peer: bool

    @property
    def word(self) -> str:
        if self.value is None:
            return "not measured"
        return "met" if self.value <= self.target.limit else "missed"


def judge(job: Job, result: JobResult, target: Target) -> Verdict:
    figures = {name: getattr(found, target.figure) for name, found in result.outcomes.items() if found.status == "ok"}
    against = target.against
    peers = [contender.name for contender in job.contenders if contender.role == "peer"]
    is_against_peer = against in (FASTEST_PEER, *peers)
    if against == FASTEST_PEER:
        against = min((name for name in peers if name in figures), key=figures.get, default=FASTEST_PEER)
    if any(name and name not in figures for name in (target.subject, against, target.less)):
        return Verdict(target, against, None, is_against_peer)
    base = figures.get(target.less, 0)
    divisor = figures[against] - base if against else 1
    return Verdict(
        target, against, (figures[target.subject] - base) / divisor if divisor > 0 else None, is_against_peer
    )
