"""A virtual environment for each peer, and bytecode for everybody."""

import shutil
import subprocess
import sys
import sysconfig
from functools import cache
from pathlib import Path

from benchmarks import CACHE, ROOT
from benchmarks.measure import Failed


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
