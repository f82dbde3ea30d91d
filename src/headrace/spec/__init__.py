"""The Pipeline model, and one loader for each file format."""

from pathlib import Path

from headrace.errors import Code, ProjectError
from headrace.spec.joints import load_joint_project
from headrace.spec.model import Pipeline


def load_pipeline(path: Path, profile: str | None = None) -> Pipeline:
    """Problems in the files end up in `Pipeline.diagnostics`. Raises ProjectError only when there is no project."""
    if not path.is_dir():
        hint = "Give --project the folder of a project, or start one with 'headrace init'."
        raise ProjectError(Code.NO_PROJECT, f"There is no project at {path}.", hint)
    return load_joint_project(path.absolute(), profile)
