"""Loads the project of a command, and meanwhile gets the process ready for it.

Nothing that is imported here may import PyArrow, which must come after `process.claim`.
"""

import atexit
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

import headrace
from headrace.arguments import public
from headrace.cli import process
from headrace.connectors import connector_class, runs_foreign_code
from headrace.errors import Diagnostics, ProjectError
from headrace.host import command_settings
from headrace.run.engines import LOCAL, choose_engine
from headrace.spec import load_pipeline
from headrace.spec.model import Pipeline, PythonJoint, SourceJoint
from headrace.spec.modules import finalize_modules
from headrace.sql.database import start_ahead


def load_project(path: Path, profile: str | None, vars: Mapping[str, str], engine: str | None) -> "headrace.Project":
    """Return what `headrace.load` does."""
    pipeline = load(path, profile, vars)
    if _is_self_contained(pipeline, engine):
        process.claim()
    elif process.is_fresh():
        atexit.register(finalize_modules)
    return _ready(headrace.Project(pipeline))


def load_offline(path: Path, profile: str | None, vars: Mapping[str, str]) -> "headrace.Project":
    """Return the project for `test`, which needs no connector, and may run a user's function."""
    pipeline = load(path, profile, vars)
    if process.is_fresh():
        atexit.register(finalize_modules)
    process.start_collecting()
    return headrace.Project(pipeline)


def load_copy(kind: Literal["copy", "mirror"], arguments: Mapping[str, Any], engine: str | None) -> "headrace.Project":
    """Return what `headrace.copy` or `headrace.mirror` does."""
    if engine in (None, LOCAL):
        process.claim()
    return _ready(getattr(headrace, kind)(**arguments))


@public
def load(path: Path, profile: str | None, vars: Mapping[str, object]) -> Pipeline:
    """Return a project's pipeline. The arguments are checked as those of `headrace.load` are."""
    with command_settings():
        return load_pipeline(path, profile, vars)


def _is_self_contained(pipeline: Pipeline, engine: str | None) -> bool:
    """Whether a command runs no Python of the user's, no connector from another package, and no Spark."""
    if any(isinstance(joint, PythonJoint) for joint in pipeline.joints.values()):
        return False
    if any(runs_foreign_code(catalog.type) for catalog in pipeline.catalogs.values()):
        return False
    try:
        return choose_engine(pipeline, engine, Diagnostics()).type == LOCAL
    except ProjectError:
        return False  # The command reports it.


def _ready(project: "headrace.Project") -> "headrace.Project":
    """Start what the command will need. Connectors are imported before the collector runs, which would slow that."""
    joints = project.pipeline.joints.values()
    if process.is_claimed() and any(isinstance(joint, SourceJoint) and joint.watermark for joint in joints):
        start_ahead()  # A ledger is kept in a database of its own.
    catalogs = project.pipeline.catalogs.values()
    if all(catalog.type != "iceberg" for catalog in catalogs):
        process.hide_other_clouds()  # Only an Iceberg catalog may name a file there.
    for catalog in catalogs:
        if not runs_foreign_code(catalog.type):
            # The command reports a missing extra.
            with suppress(ProjectError):
                connector_class(catalog.type)
    process.start_collecting()
    return project
