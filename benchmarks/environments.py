"""A virtual environment for each peer, the source of an earlier commit, and bytecode for everybody."""

import shutil
import subprocess
import sys
import sysconfig
from functools import cache
from pathlib import Path

from benchmarks import CACHE, ROOT
from benchmarks.measure import Failed

BASELINE = "93124f2"
"""A release that loaded sinks one after another."""


@cache
def environment(name: str, requirements: tuple[str, ...]) -> Path:
    """Made once, and again when the requirements change."""
    folder = CACHE / "environments" / name
    record, wanted = folder / "requirements.txt", "\n".join(requirements)
    if record.exists() and record.read_text() == wanted:
        return folder
    print(f"Installing {name}", file=sys.stderr)
    shutil.rmtree(folder, ignore_errors=True)
    python = folder / "bin" / "python"
    if uv := shutil.which("uv"):
        _install(uv, "venv", "--no-project", "--python", sys.executable, folder)
        _install(uv, "pip", "install", "--python", python, *requirements)
    else:
        _install(sys.executable, "-m", "venv", folder)
        _install(python, "-m", "pip", "install", "--disable-pip-version-check", *requirements)
    _compile(folder / "lib")
    record.write_text(wanted)
    return folder


def source_of(commit: str) -> Path:
    """Return a copy of a commit's `src`, made once. It runs with the libraries of this environment."""
    git = ["git", "-C", ROOT]
    name = subprocess.check_output([*git, "rev-parse", "--verify", "--quiet", f"{commit}^{{commit}}"], text=True)
    folder = CACHE / "commits" / name.strip()
    if not folder.exists():
        unfinished = folder.with_suffix(".new")
        shutil.rmtree(unfinished, ignore_errors=True)
        unfinished.mkdir(parents=True)
        archive = subprocess.check_output([*git, "archive", folder.name, "src"])
        subprocess.run(["tar", "-xf", "-", "-C", unfinished], input=archive, check=True)
        unfinished.rename(folder)
    _compile(folder / "src")
    return folder / "src"


def compile_headrace() -> None:
    _compile(ROOT / "src", Path(sysconfig.get_path("purelib")), Path(sysconfig.get_path("platlib")))


def _install(*command: str | Path) -> None:
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        print(done.stderr, file=sys.stderr)
        raise Failed("could not be installed")


def _compile(*folders: Path) -> None:
    # Its status says nothing: packages ship templates and samples that are not valid Python.
    subprocess.run([sys.executable, "-W", "ignore", "-m", "compileall", "-qq", "-j0", *set(folders)], check=False)
