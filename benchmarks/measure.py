"""Time, peak memory and loopback traffic of one whole process."""

import json
import os
import re
import signal
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from benchmarks import ROOT
from benchmarks.task import Command

_SAMPLE_SECONDS = 0.1


@dataclass(frozen=True)
class Sample:
    seconds: float
    peak_bytes: int
    traffic_bytes: int | None


class Failed(Exception):
    pass


def measure(command: Command, folder: Path, timeout: float) -> Sample:
    """The command's output stays in `folder`, as `stdout` and `stderr`."""
    report = folder / "measured"
    launch = [sys.executable, "-I", "-S", Path(__file__).with_name("launcher.py"), report, *command.arguments]
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    environment |= command.environment
    traffic_before = _loopback_bytes()
    with (folder / "stdout").open("wb") as stdout, (folder / "stderr").open("wb") as stderr:
        streams = {"stdin": subprocess.DEVNULL, "stdout": stdout, "stderr": stderr}
        launcher = subprocess.Popen(launch, cwd=folder, env=environment, start_new_session=True, **streams)
    try:
        family_peak = _watch(launcher, timeout)
    finally:
        if launcher.poll() is None:
            os.killpg(launcher.pid, signal.SIGKILL)
            launcher.wait()
    traffic = None if traffic_before is None else _loopback_bytes() - traffic_before
    if launcher.returncode:
        raise Failed(f"did not start: {complaint(folder)}")
    status, seconds, peak = report.read_text().split()
    if int(status):
        raise Failed(f"exit status {status}: {complaint(folder) or 'no message'}")
    return Sample(float(seconds), max(int(peak), family_peak), traffic)


def _watch(launcher: subprocess.Popen, timeout: float) -> int:
    """Waits, and returns the most memory that the processes held together. The kernel knows only the largest one."""
    deadline = time.monotonic() + timeout
    peak = 0
    while launcher.poll() is None:
        if time.monotonic() > deadline:
            raise Failed(f"stopped after {timeout:g} s")
        # A child shows its parent's memory until it starts its own program, so it is listed now and read later.
        family = set(_descendants(launcher.pid))
        time.sleep(_SAMPLE_SECONDS)
        peak = max(peak, sum(map(resident_bytes, family)))
    return peak


def _descendants(pid: int) -> list[int]:
    children = []
    with suppress(OSError):
        for thread in Path(f"/proc/{pid}/task").iterdir():
            children += map(int, (thread / "children").read_text().split())
    return [found for child in children for found in (child, *_descendants(child))]


def resident_bytes(pid: int) -> int:
    with suppress(OSError):
        return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    return 0


def _loopback_bytes() -> int | None:
    with suppress(OSError):
        if found := re.search(r"^\s*lo:\s*(\d+)", Path("/proc/net/dev").read_text(), re.MULTILINE):
            return int(found[1])
    return None


def complaint(folder: Path) -> str | None:
    """The last error that the command in `folder` printed."""
    stdout, stderr = ((folder / name).read_text(errors="replace") for name in ("stdout", "stderr"))
    with suppress(ValueError, LookupError, TypeError):
        errors = [found for found in json.loads(stdout)["diagnostics"] if found["severity"] == "error"]
        return f"{errors[0]['code']} {errors[0]['message']}" if errors else None
    # dlt prints the class of an exception on one line, and its message on the next.
    lines = re.sub(r"<class '(.*)'>\n", r"\1: ", f"{stdout}\n{stderr}").splitlines()
    telling = [line.strip() for line in lines if re.search(r"error|exception|RVT-\d", line, re.IGNORECASE)]
    return telling[-1].replace(str(folder), ".").replace(str(ROOT), "")[:240] if telling else None
