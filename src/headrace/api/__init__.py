"""The Python API: the functions that give a `Project`."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from headrace.api.project import Project, RunFailed
from headrace.arguments import ArrowStream, public, several
from headrace.errors import Code, ProjectError
from headrace.host import command_settings
from headrace.run.inputs import with_input
from headrace.run.results import Discovery
from headrace.spec import load_pipeline
from headrace.spec.copy_arguments import Copy
from headrace.spec.copying import copy_pipeline
from headrace.spec.model import Pipeline

__all__ = ["Project", "RunFailed", "copy", "discover", "load", "mirror"]


@public
def load(
    path: str | os.PathLike[str] = ".", profile: str | None = None, vars: Mapping[str, object] | None = None
) -> Project:
    """Read a project's files. Mistakes in them are reported by the methods of the project, all at once.

    `vars` go over the values of the project's variables. A mistake in those is raised here.
    """
    with command_settings():
        return Project(load_pipeline(Path(path), profile, vars))


@public
def copy(
    source: str | os.PathLike[str] | ArrowStream,
    target: str | os.PathLike[str],
    *,
    table: str | Sequence[str] | None = None,
    columns: str | Sequence[str] | None = (),
    filter: str | Sequence[str] | None = None,
    limit: int | None = None,
    watermarks: str | Sequence[str] | None = (),
    to_table: str | None = None,
    mode: str | None = None,
    keys: str | Sequence[str] | None = (),
    changes: str | None = None,
    on_delete: str | None = None,
    max_deleted: int | str | None = None,
    chunk_rows: int | None = None,
    on_schema_change: str | None = None,
    rejects: str | None = None,
    max_rejected: int | str | None = None,
    exclude: str | Sequence[str] | None = (),
    options: Mapping[str, object] | None = None,
    to_options: Mapping[str, object] | None = None,
    vars: Mapping[str, object] | None = None,
    root: str | os.PathLike[str] = ".",
) -> Project:
    """A project that copies tables from one path or URL to another. `run()` makes the copy.

    Each `table` is copied, or each that it matches as a pattern. Several conditions in `filter` are joined by AND.
    A `source` that is a frame, or `-` for standard input, is read now, and kept for as long as the project.
    """
    wanted = Copy(
        source=os.fspath(source) if isinstance(source, str | os.PathLike) else None,
        target=os.fspath(target),
        tables=several(table),
        columns=several(columns),
        filters=several(filter),
        limit=None if limit is None else int(limit),
        watermarks=several(watermarks),
        to_table=to_table,
        mode=mode,
        keys=several(keys),
        changes=changes,
        on_delete=on_delete,
        max_deleted=max_deleted,
        chunk_rows=None if chunk_rows is None else int(chunk_rows),
        on_schema_change=on_schema_change,
        rejects=rejects,
        max_rejected=max_rejected,
        exclude=several(exclude),
        options=options or {},
        to_options=to_options or {},
    )
    with command_settings():
        return Project(with_input(copy_pipeline(wanted, Path(root).absolute(), vars or {}), source))


@public
def mirror(
    source: str | os.PathLike[str],
    target: str | os.PathLike[str],
    *,
    table: str | Sequence[str] | None = None,
    exclude: str | Sequence[str] | None = (),
    to_table: str | None = None,
    filter: str | Sequence[str] | None = None,
    changes: str | None = None,
    on_delete: str | None = None,
    max_deleted: int | str | None = None,
    chunk_rows: int | None = None,
    on_schema_change: str | None = None,
    rejects: str | None = None,
    max_rejected: int | str | None = None,
    options: Mapping[str, object] | None = None,
    to_options: Mapping[str, object] | None = None,
    vars: Mapping[str, object] | None = None,
    root: str | os.PathLike[str] = ".",
) -> Project:
    """A project that mirrors the tables of a database, lakehouse or folder into another. `run()` makes them true.

    `table` and `exclude` are names or patterns. With no `table`, every table is mirrored.
    """
    tables = several(table)
    if table is not None and not tables:
        raise ProjectError(Code.USAGE, "'table' is empty.", "Name tables or patterns; or give None, for every table.")
    wanted = Copy(
        source=os.fspath(source),
        target=os.fspath(target),
        tables=tables,
        exclude=several(exclude),
        to_table=to_table,
        filters=several(filter),
        changes=changes,
        mode="mirror",
        on_delete=on_delete,
        max_deleted=max_deleted,
        chunk_rows=None if chunk_rows is None else int(chunk_rows),
        on_schema_change=on_schema_change,
        rejects=rejects,
        max_rejected=max_rejected,
        options=options or {},
        to_options=to_options or {},
        lists_tables=True,
    )
    with command_settings():
        return Project(copy_pipeline(wanted, Path(root).absolute(), vars or {}))


@public
def discover(
    source: str | os.PathLike[str],
    pattern: str | None = None,
    *,
    write: bool = False,
    root: str | os.PathLike[str] = ".",
    profile: str | None = None,
    vars: Mapping[str, object] | None = None,
) -> Discovery:
    """As `Project.discover` of the project at `root`. A path or a URL needs none, and `write` then starts one."""
    try:
        project = load(root, profile, vars)
    except ProjectError as error:
        if not os.path.isdir(root):  # noqa: PTH112
            raise
        project = Project(Pipeline(Path(root).absolute(), diagnostics=error.diagnostics))
    return project.discover(source, pattern, write=write)
