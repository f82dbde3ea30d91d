"""A job: who runs what, and which ratios are wanted."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from benchmarks.task import Command, Place, Task

Role = Literal["headrace", "floor", "peer"]
HEADRACE = "Headrace"
FASTEST_PEER = "the fastest peer"


@dataclass(frozen=True)
class Contender:
    name: str
    role: Role
    prepare: Callable[[Task, Place], Command]
    task: Task | None = None
    """In place of the job's."""
    writes: bool = True
    """Whether it leaves a table to compare with the oracle."""


@dataclass(frozen=True)
class Target:
    """`subject` divided by `against` is at most `limit`. With nothing against it, the figure itself is."""

    against: str | None
    limit: float
    subject: str = HEADRACE
    figure: Literal["seconds", "megabytes"] = "seconds"
    less: str | None = None
    """A contender whose figure is first taken off both."""


@dataclass(frozen=True)
class Job:
    name: str
    title: str
    task: Task
    contenders: tuple[Contender, ...]
    targets: tuple[Target, ...] = ()
    is_study: bool = False
    """A study compares Headrace with itself, and stays out of the chart."""
    runs: int = 3
    """The number of rounds, unless the command line gives one."""
    most_runs: int | None = None
