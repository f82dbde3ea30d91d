"""Loads a project for the command line, and hides NumPy and pandas if only Headrace's own code will run.

PyArrow imports both where they are installed, which takes nearly as long as a short run. It looks for NumPy only once,
as it is imported. So nothing here may import it.
"""

import sys
from collections.abc import Mapping
from pathlib import Path

from headrace.arguments import public
from headrace.connectors import runs_foreign_code
from headrace.errors import Diagnostics, ProjectError
from headrace.host import command_settings
from headrace.run.engines import LOCAL, choose_engine
from headrace.spec import load_pipeline
from headrace.spec.model import Pipeline, PythonJoint


@public
def load(path: Path, profile: str | None, vars: Mapping[str, object]) -> Pipeline:
    """Return the pipeline of the project that `headrace.load` gives."""
    with command_settings():
        return load_pipeline(path, profile, vars)


def prepare_for_project(pipeline: Pipeline, engine: str | None) -> None:
    """Hide both, unless the project has Python of its own, a connector from another package, or Spark."""
    if any(isinstance(joint, PythonJoint) for joint in pipeline.joints.values()):
        return
    if any(runs_foreign_code(catalog.type) for catalog in pipeline.catalogs.values()):
        return
    try:
        chosen = choose_engine(pipeline, engine, Diagnostics())
    except ProjectError:
        return  # The command reports it.
    if chosen.type == LOCAL:
        _hide()


def prepare_for_copy(engine: str | None) -> None:
    """Hide both, unless the copy runs on Spark."""
    if engine in (None, LOCAL):
        _hide()


def _hide() -> None:
    # A program that has PyArrow already is a host, whose own code may go on to use them.
    if "pyarrow" not in sys.modules:
        sys.meta_path.insert(0, _WithoutFrames())


class _WithoutFrames:
    """An import hook by which NumPy and pandas are not installed."""

    def find_spec(self, name: str, *_: object, **__: object) -> None:
        if name in ("numpy", "pandas"):
            raise ModuleNotFoundError(f"No module named '{name}'", name=name)
