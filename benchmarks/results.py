"""What was measured, and the file that collects it over several invocations."""

import os
import platform
from pathlib import Path
from statistics import median
from typing import Literal

import msgspec


class Outcome(msgspec.Struct):
    """One contender in one job."""

    status: Literal["ok", "unable", "failed", "wrong"] = "ok"
    note: str = ""
    rows: int | None = None
    times: list[float] = []
    peaks: list[int] = []
    traffic: list[int] = []
    measured_at: str = ""

    @property
    def seconds(self) -> float:
        return median(self.times)

    @property
    def megabytes(self) -> float:
        return median(self.peaks) / 1e6


class JobResult(msgspec.Struct):
    scale: float
    machine: str
    outcomes: dict[str, Outcome]


class Reading(msgspec.Struct):
    """One query, with pushdown and without."""

    rows: int
    bytes: int
    whole_rows: int
    whole_bytes: int
    is_right: bool

    @property
    def share(self) -> float:
        return self.bytes / self.whole_bytes


class PushdownResult(msgspec.Struct):
    scale: float
    storages: dict[str, dict[str, Reading]]


class Results(msgspec.Struct):
    jobs: dict[str, JobResult] = {}
    pushdown: PushdownResult | None = None

    def add(self, name: str, result: JobResult) -> None:
        """Contenders that did not run keep their figures, if those are from the same scale and machine."""
        earlier = self.jobs.get(name)
        if earlier and (earlier.scale, earlier.machine) == (result.scale, result.machine):
            result = msgspec.structs.replace(result, outcomes=earlier.outcomes | result.outcomes)
        self.jobs[name] = result

    @classmethod
    def load(cls, file: Path) -> "Results":
        return msgspec.json.decode(file.read_bytes(), type=cls) if file.exists() else cls()

    def save(self, file: Path) -> None:
        file.parent.mkdir(parents=True, exist_ok=True)
        unfinished = file.with_suffix(".new")
        unfinished.write_bytes(msgspec.json.format(msgspec.json.encode(self)))
        unfinished.replace(file)


def describe_machine() -> str:
    cpu = Path("/proc/cpuinfo")
    lines = cpu.read_text().splitlines() if cpu.exists() else []
    model = next((line.partition(":")[2].strip() for line in lines if line.startswith("model name")), None)
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    return (
        f"{os.cpu_count()} cores ({model or platform.machine()}), {memory:.0f} GiB, {platform.system()}, "
        f"Python {platform.python_version()}"
    )
