"""The Pipeline model, and one loader for each file format."""

import shlex
from dataclasses import replace
from pathlib import Path

from headrace.errors import Code, ProjectError
from headrace.spec.dataflows import load_dataflow_file
from headrace.spec.joints import MANIFESTS, load_joint_project
from headrace.spec.model import Pipeline


def load_pipeline(path: Path, profile: str | None = None) -> Pipeline:
    """Problems in the files end up in `Pipeline.diagnostics`. Raises ProjectError only when there is no project."""
    if path.is_dir() or (path.is_file() and path.name in MANIFESTS):
        pipeline = load_joint_project((path if path.is_dir() else path.parent).absolute(), profile)
    elif not path.is_file():
        hint = "Give --project the folder of a project or a dataflow file, or start one with 'headrace init'."
        raise ProjectError(Code.NO_PROJECT, f"There is no project at {path}.", hint)
    elif profile not in (None, "default"):
        raise ProjectError(Code.USAGE, "A dataflow file has no profiles.", "Leave --profile out.")
    else:
        pipeline = load_dataflow_file(path.absolute())
    flags = ["-p", str(path)] * (path != Path()) + (["--profile", profile] if profile else [])
    return replace(pipeline, invocation=f" {shlex.join(flags)}" if flags else "")
