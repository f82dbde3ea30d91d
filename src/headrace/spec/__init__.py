"""The Pipeline model, and one loader for each file format."""

import os
import re
import shlex
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from headrace.errors import Code, ProjectError, with_one_notice
from headrace.spec.joints import load_joint_project
from headrace.spec.joints.layout import MANIFESTS
from headrace.spec.joints.profiles import chosen_profile
from headrace.spec.model import Pipeline
from headrace.spec.modules import forget_edited_modules

_DATAFLOW_MANIFEST = "datacoolie.yml"


def load_pipeline(path: Path, profile: str | None = None, given: Mapping[str, object] | None = None) -> Pipeline:
    """Load a project, with the problems of its files in `diagnostics`. `given` are the values of `--var`.

    Raises ProjectError only if there is no project, or for a mistake in `given`.
    """
    given = given or {}
    forget_edited_modules()
    # Unlike those of Path, these tests do not raise for a name that is too long or may not be looked at.
    is_folder, is_file = os.path.isdir(path), os.path.isfile(path)  # noqa: PTH112, PTH113
    if manifest := _dataflow_manifest(path):
        from headrace.spec.dataflows.folder import load_dataflow_folder

        profile = chosen_profile(profile)
        pipeline = load_dataflow_folder(manifest.absolute(), profile, given)
    elif is_folder or (is_file and path.name in MANIFESTS):
        profile = chosen_profile(profile)
        pipeline = load_joint_project((path if is_folder else path.parent).absolute(), profile, given)
    elif not is_file:
        raise no_project(path)
    elif profile not in (None, "default"):
        raise ProjectError(Code.USAGE, "A dataflow file has no profiles.", "Leave --profile out.")
    else:
        from headrace.spec.dataflows import load_dataflow_file

        pipeline = load_dataflow_file(path.absolute(), given)
    pipeline = replace(pipeline, diagnostics=with_one_notice(pipeline.diagnostics))
    flags = [] if path == Path() else ["-p", str(path)]
    if profile:
        flags += ["--profile", profile]
    flags += pipeline.variables.flags(given)
    invocation = f" {shlex.join(flags)}" if flags else ""
    return replace(pipeline, invocation=invocation, path=path.absolute(), history=history_folder(path))


def _dataflow_manifest(path: Path) -> Path | None:
    """Return the `datacoolie.yml` that `path` is, or holds. A folder that is also a joint project counts as that."""
    if path.name != _DATAFLOW_MANIFEST:
        if any(os.path.exists(path / name) for name in (*MANIFESTS, "profiles.yaml")):  # noqa: PTH110
            return None
        path /= _DATAFLOW_MANIFEST
    return path if os.path.isfile(path) else None  # noqa: PTH113


def history_folder(path: Path) -> Path:
    """Return where the project at `path` keeps its reports. The dataflow files of one folder each have their own."""
    path = path.absolute()
    if os.path.isdir(path):  # noqa: PTH112
        return path / ".headrace" / "runs"
    is_manifest = path.name in (*MANIFESTS, _DATAFLOW_MANIFEST)
    return path.parent / ".headrace" / ("runs" if is_manifest else f"runs.{path.name}")


def no_project(path: Path) -> ProjectError:
    if re.match(r"[\w+]{2,}:/", str(path)):
        message = "A project is read from local files. Headrace lacks metadata in a database or a REST service."
        return ProjectError(Code.UNSUPPORTED, message, "Export it to a JSON or YAML file.")
    hint = "Give --project the folder of a project or a dataflow file, or start one with 'headrace init'."
    if path.name == str(path) and not path.suffix:
        hint += f" -p is short for --project; for a profile, write --profile {path}."
    return ProjectError(Code.NO_PROJECT, f"There is no project at {path}.", hint)
