"""The reports of a project's last runs, one file each. docs/formats.md describes them."""

import json
import os
import re
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from headrace.errors import Code, HeadraceError, ProjectError, diagnosed, warning
from headrace.report.data import to_stored_json
from headrace.report.outlines import outline_of
from headrace.run.control import Control
from headrace.run.results import PastRun, RunReport, Runs
from headrace.spec import history_folder, no_project

FORMAT = 1
KEPT = 1000

_REPORT = re.compile(r"\d{8}T\d{12}Z-(?P<run_id>[0-9a-f]+)\.json")
_UNFINISHED = ".tmp"
_SECONDS_TO_FINISH = 60
"""An unfinished file that is older than this was left by a kill."""


def recorded(folder: Path | None, command: str, control: Control, run: Callable[[], RunReport]) -> RunReport:
    """Call `run`, and keep its report however it ends. What it raises has that report as its `result`."""
    try:
        with diagnosed():
            report = control.completed(run())
    except (HeadraceError, KeyboardInterrupt) as error:
        vars(error)["result"] = report = control.cut_short(error)
        keep(folder, report, command)
        raise
    keep(folder, report, command)
    return report


def keep(folder: Path | None, report: RunReport, command: str) -> None:
    """Store a report, and remove the oldest. Nothing depends on the history, so a failure to write it is ignored."""
    if folder is None:
        return
    moment = re.sub(r"[-:.]", "", report.started_at.removesuffix("+00:00"))
    name = f"{moment}Z-{report.run_id}.json"
    unfinished = folder / f"{report.run_id}{_UNFINISHED}"
    # Sinks have committed by now, and the run must get to say so.
    with suppress(Exception):
        folder.parent.mkdir(exist_ok=True)
        folder.mkdir(exist_ok=True)
        if not (ignore := folder.parent / ".gitignore").exists():
            _write(ignore, "*\n", unfinished)
        _write(folder / name, to_stored_json(outline_of(report, command), FORMAT), unfinished)
        _prune(folder, name)


def _write(path: Path, text: str, unfinished: Path) -> None:
    """Make a file appear whole, or not at all."""
    try:
        unfinished.write_text(text, encoding="ascii")
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)


def _prune(folder: Path, newest: str) -> None:
    """Remove the oldest reports, and what kills have left. `newest` stays, even if the clock was set back."""
    names = os.listdir(folder)  # noqa: PTH208
    for name in sorted((name for name in names if name != newest and _REPORT.fullmatch(name)), reverse=True)[
        KEPT - 1 :
    ]:
        # Another run may be removing it too.
        with suppress(OSError):
            (folder / name).unlink()
    for path in (folder / name for name in names if name.endswith(_UNFINISHED)):
        with suppress(OSError):
            if time.time() - path.stat().st_mtime > _SECONDS_TO_FINISH:
                path.unlink()


def runs_at(project: Path, run_id: str | None) -> Runs:
    """As `read_runs`, for a project that is not loaded. Its files may be broken, and a dataflow file may be gone."""
    folder = history_folder(project)
    if not (os.path.exists(project) or os.path.exists(folder)):  # noqa: PTH110
        raise no_project(project)
    return read_runs(folder, run_id)


def read_runs(folder: Path | None, run_id: str | None = None) -> Runs:
    """Return the stored runs, newest first, or the one whose id starts with `run_id`. A damaged file is a warning."""
    paths = _reports(folder) if folder else {}
    runs, problems = [], []
    for path in paths.values() if run_id is None else [paths[_completed(run_id, list(paths))]]:
        try:
            runs.append(_read(path))
        except FileNotFoundError:
            continue  # A run has just removed it.
        except (OSError, ValueError, RecursionError) as error:
            reason = error.strerror if isinstance(error, OSError) else error
            problem = warning(Code.BAD_FILE, f"The report '{path.name}' cannot be read: {reason}.", "Remove the file.")
            problems.append(problem if run_id is None else problem.as_error())
    return Runs(diagnostics=tuple(problems), runs=tuple(runs), is_one=run_id is not None)


def _reports(folder: Path) -> dict[str, Path]:
    """Return the file of each run by its id, newest first."""
    try:
        paths = sorted(folder.iterdir(), reverse=True)
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except OSError as error:
        message = f"The folder {folder} cannot be read: {error.strerror}."
        raise ProjectError(Code.NO_PROJECT, message, "Check that you may read it.") from error
    return {found["run_id"]: path for path in paths if (found := _REPORT.fullmatch(path.name))}


def _completed(start: str, known: list[str]) -> str:
    matches = [run_id for run_id in known if start and run_id.startswith(start.lower())]
    if not matches:
        hint = f"Leave the id out to list the runs. A project keeps its last {KEPT:,}."
        raise ProjectError(Code.UNKNOWN_NAME, f"There is no run '{start}'.", hint)
    if len(matches) > 1:
        hint = f"Give more of the id. The newest are: {', '.join(matches[:5])}."
        raise ProjectError(Code.USAGE, f"The ids of {len(matches):,} runs start with '{start}'.", hint)
    return matches[0]


def _read(path: Path) -> PastRun:
    stored = json.loads(path.read_bytes(), object_hook=_with_place)
    if not isinstance(stored, dict) or stored.get("format") != FORMAT:
        raise ValueError(f"it is not in format {FORMAT}, and may be from a newer Headrace")
    return msgspec.convert(stored, PastRun)


def _with_place(entry: dict[str, Any]) -> dict[str, Any]:
    """Give a diagnostic the shape of its class. JSON has `file` and `line` beside its other fields."""
    return entry | {"place": {"file": entry.get("file"), "line": entry.get("line")}} if "severity" in entry else entry
