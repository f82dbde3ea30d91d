"""Warns where a project of Rivet runs here too, but with other rows."""

import os
from collections.abc import Iterator
from itertools import takewhile
from pathlib import Path, PurePosixPath

from headrace.errors import Code, Diagnostic, warning
from headrace.spec.joints.layout import ManifestKeys, is_of_rivet
from headrace.spec.model import Catalog, Pipeline, SinkJoint, SourceJoint
from headrace.tables import REPLACING

_EXTENSIONS = (".parquet", ".csv", ".json", ".jsonl")


def differences(pipeline: Pipeline, layout: ManifestKeys, profile: str | None) -> Iterator[Diagnostic]:
    """Yield the warnings. `profile` is the one that was asked for."""
    for joint in pipeline.joints.values():
        if isinstance(joint, SinkJoint) and joint.is_intermediate and joint.write.mode not in REPLACING:
            message = f"Later joints get only this run's rows of '{joint.label}'. Rivet may give them its whole table."
            hint = "For the whole table, read it with a source. For this run's rows, write type: sink."
            yield warning(Code.UNLIKE_PEER, message, hint, joint.where("write_strategy"))
    if not is_of_rivet(pipeline.root):
        return
    if profile is None and (wanted := os.environ.get("RIVET_PROFILE", "default")) not in ("", "default"):
        hint = f"Give --profile {wanted}, or set HEADRACE_PROFILE."
        yield warning(Code.NO_EFFECT, "RIVET_PROFILE does not choose the profile here.", hint)
    yield from _in_skipped_folders(pipeline, layout)
    yield from _with_other_files(pipeline)


def _in_skipped_folders(pipeline: Pipeline, layout: ManifestKeys) -> Iterator[Diagnostic]:
    tops = [PurePosixPath(folder) for folder in (layout.sources, layout.joints, layout.sinks)]
    for joint in (joint for joint in pipeline.joints.values() if isinstance(joint, SinkJoint)):
        folders = takewhile(lambda folder: folder not in tops, PurePosixPath(joint.place.file or "").parents)
        if any(folder.name.startswith("_") for folder in folders):
            message = f"'{joint.label}' is written, though Rivet skips a folder whose name starts with '_'."
            hint = "To leave a folder out, start its name with a dot."
            yield warning(Code.UNLIKE_PEER, message, hint, joint.place)


def _with_other_files(pipeline: Pipeline) -> Iterator[Diagnostic]:
    """Yield a warning for each source or sink for which Rivet has one file, and Headrace a folder."""
    folders = {name: folder for name, own in pipeline.catalogs.items() if (folder := _folder(pipeline.root, own))}
    joints = [j for j in pipeline.joints.values() if isinstance(j, SourceJoint | SinkJoint) and j.catalog in folders]
    read = {folders[joint.catalog] / (joint.table.table or "") for joint in joints if isinstance(joint, SourceJoint)}
    for joint in joints:
        table, folder = joint.table.table, folders[joint.catalog]
        files = [folder / f"{table or joint.label}{extension}" for extension in _EXTENSIONS]
        if table is None and (own := next(filter(os.path.exists, [*files, folder / joint.label]), None)):
            message = f"'{joint.label}' has no 'table', so it reads the whole catalog. Rivet reads only {own.name}."
            yield warning(Code.UNLIKE_PEER, message, f"Add table: {own.name}", joint.place)
        if not isinstance(joint, SinkJoint) or PurePosixPath(table or "").suffix in _EXTENSIONS:
            continue
        if file := next(filter(read.__contains__, files), None) or next(filter(os.path.exists, files), None):
            message = f"'{joint.label}' writes the folder {table}/, and leaves Rivet's file {file.name} as it is."
            hint = f"To write that file, set table: {table}{file.suffix}. Or else move it, and read table: {table}."
            yield warning(Code.UNLIKE_PEER, message, hint, joint.where("table"))


def _folder(root: Path, catalog: Catalog) -> Path | None:
    path = catalog.options.get("path")
    return root / path if catalog.type == "filesystem" and isinstance(path, str) else None
