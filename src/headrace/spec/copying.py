"""The `copy` command's arguments as a pipeline: a source and a sink for each table."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast

from headrace.errors import NOWHERE, Code, Diagnostics, ProjectError, warning
from headrace.spec.documents import Entries, Items
from headrace.spec.ends import End, end_at, stem_of, storage_name, whole_end
from headrace.spec.joints.declarations import MODE_KEYS, build_joint
from headrace.spec.keys import check_known, entries_at, unread_variables
from headrace.spec.mirrors import MIRROR, MIRROR_KEYS
from headrace.spec.model import Catalog, Joint, Pipeline, Replication, SourceJoint
from headrace.spec.patterns import Pattern
from headrace.spec.table_names import PATH_CATALOGS
from headrace.sql.quoting import fold
from headrace.sql.selection import read_filter

_ONE_TABLE = re.compile(r"\.(parquet|parq|pq|csv|tsv|jsonl?|ndjson|avro|xlsx?|gz|zst|delta)$", re.IGNORECASE)


@dataclass(frozen=True)
class Copy:
    """The arguments of a copy."""

    source: str
    target: str
    tables: Sequence[str] = ()
    columns: Sequence[str] = ()
    filters: Sequence[str] = ()
    limit: int | None = None
    watermarks: Sequence[str] = ()
    to_table: str | None = None
    mode: str | None = None
    keys: Sequence[str] = ()
    on_delete: str | None = None
    max_deleted: int | str | None = None
    chunk_rows: int | None = None
    on_schema_change: str | None = None
    exclude: Sequence[str] = ()
    changes: str | None = None
    lists_tables: bool = False
    """Whether FROM is a whole storage, even if `tables` has no pattern. With no `tables`, all are copied."""


def copy_pipeline(copy: Copy, root: Path) -> Pipeline:
    catalogs: dict[str, Catalog] = {}
    joints: dict[str, Joint] = {}
    problems = Diagnostics()
    if copy.mode == MIRROR and copy.watermarks:
        message = "--watermark has no effect: a mirror finds its changes without one."
        problems.append(warning(Code.NO_EFFECT, message, "Leave it out."))
        copy = replace(copy, watermarks=())
    if copy.lists_tables or copy.exclude or _has_patterns(copy, root):
        return _replicated(copy, root, problems)
    for number, ends in enumerate(_pairs(copy, root)):
        names = [f"from{number or ''}", f"to{number or ''}"]
        catalogs |= {name: Catalog(name, end.type, end.options, NOWHERE) for name, end in zip(names, ends, strict=True)}
        for joint in _joints(copy, ends, names, root):
            if fold(joint.name) in map(fold, joints):
                message = f"Two of the tables would be copied under the name '{joint.name}'."
                raise ProjectError(Code.DUPLICATE_NAME, message, "Copy one of them alone, with --to-table.")
            joints[joint.name] = joint
            problems += unread_variables(joint.settings)
    return Pipeline(root, catalogs, joints, diagnostics=tuple(dict.fromkeys(problems)), invocation=None)


def _has_patterns(copy: Copy, root: Path) -> bool:
    """Whether a table is a pattern of names. In a folder, it is the glob of one table's files."""
    patterns = (table for table in copy.tables if not Pattern(table).is_name)
    return any(end_at(copy.source, table, root).type not in ("filesystem", "rest_api") for table in patterns)


def _replicated(copy: Copy, root: Path, problems: Diagnostics) -> Pipeline:
    """Return the pipeline of a copy whose tables are known only once FROM has listed them."""
    ends = {"from": whole_end(copy.source, root), "to": whole_end(copy.target, root)}
    if ends["to"].type in PATH_CATALOGS and _ONE_TABLE.search(copy.target):
        raise ProjectError(
            Code.USAGE, "Several tables cannot be copied into one.", "Give TO as a database or a folder."
        )
    writing = {"to_table": copy.to_table, "write_strategy": _strategy(copy), "on_schema_change": copy.on_schema_change}
    defaults = entries_at(NOWHERE, **_reading(copy), **writing)
    replication = Replication(
        name=None,
        place=NOWHERE,
        settings=defaults,
        catalog="from",
        storage_name=storage_name(ends["from"], root),
        to="to",
        tables=tuple(map(Pattern, copy.tables)),
        exclude=tuple(map(Pattern, copy.exclude)),
        defaults=defaults,
    )
    catalogs = {name: Catalog(name, end.type, end.options, NOWHERE) for name, end in ends.items()}
    diagnostics = (*problems, *unread_variables(defaults))
    return Pipeline(root, catalogs, diagnostics=diagnostics, invocation=None, replications=(replication,))


def _reading(copy: Copy) -> dict[str, object]:
    """Return the keys that each source has."""
    return {
        "columns": _columns(copy.columns),
        "filter": _all_of(copy.filters),
        "limit": copy.limit,
        "watermark_columns": list(copy.watermarks) or None,
        "changes": copy.changes,
    }


def _pairs(copy: Copy, root: Path) -> list[tuple[End, End]]:
    """The source and the target of each table. With several tables, TO is the database or folder that holds them."""
    sources = [end_at(copy.source, table, root) for table in dict.fromkeys(copy.tables) or [None]]
    if sources[0].table is None:
        raise ProjectError(
            Code.USAGE, "FROM is a database, so a table must be named.", "Add --table NAME, or --table '*' for all."
        )
    whole = end_at(copy.target, copy.to_table, root)
    if len(sources) == 1:
        return [(sources[0], whole)]
    if copy.to_table is not None or _ONE_TABLE.search(whole.table or ""):
        hint = "Give TO as a database or a folder, with no --to-table; or copy one table at a time."
        raise ProjectError(Code.USAGE, "Several tables cannot be copied into one.", hint)
    return [(source, end_at(copy.target, stem_of(source), root)) for source in sources]


def _joints(copy: Copy, ends: tuple[End, End], catalogs: Sequence[str], root: Path) -> list[Joint]:
    source, target = ends
    stem = stem_of(source)
    table = target.table or stem
    names = [stem, stem_of(End(target.type, table=table))]
    if fold(names[0]) == fold(names[1]):
        names[0] += "_source"
    reading = entries_at(NOWHERE, catalog=catalogs[0], table=source.table, **_reading(copy))
    writing = entries_at(
        NOWHERE,
        catalog=catalogs[1],
        table=table,
        upstream=[names[0]],
        write_strategy=_strategy(copy),
        on_schema_change=copy.on_schema_change,
    )
    problems, joints = Diagnostics(), []
    for name, entries, kind in zip(names, (reading, writing), ("source", "sink"), strict=True):
        with problems.collect():
            joints.append(build_joint(entries, name, kind))
    problems.raise_errors()
    return [replace(cast("SourceJoint", joints[0]), storage_name=storage_name(source, root)), joints[1]]


def _strategy(copy: Copy) -> Entries:
    mode = copy.mode or ("merge" if copy.keys else "append")
    check_known("write mode", mode, MODE_KEYS)
    if mode != MIRROR and (mode in ("merge", "scd2", "delete_insert")) != bool(copy.keys):
        problem = "takes no --key" if copy.keys else "needs --key"
        hint = "merge, scd2 and delete_insert go by a key, and mirror may."
        raise ProjectError(Code.USAGE, f"The mode {mode} {problem}.", hint)
    if mode == "incremental_append" and not copy.watermarks:
        raise ProjectError(Code.USAGE, f"The mode {mode} needs --watermark.", "Name its column.")
    settings = {name: getattr(copy, name) for name in MIRROR_KEYS if getattr(copy, name) is not None}
    if settings and mode != MIRROR:
        message = f"The mode {mode} takes no --{next(iter(settings)).replace('_', '-')}."
        raise ProjectError(Code.USAGE, message, "Leave it out, or give --mode mirror.")
    key = {"partition_by" if mode == "delete_insert" else "key_columns": list(copy.keys) or None}
    return entries_at(NOWHERE, mode=mode.removeprefix("incremental_"), **key, **settings)


def _all_of(filters: Sequence[str]) -> str | None:
    """The filters joined by AND. Each is checked alone, so that no two make an expression only together."""
    if len(filters) < 2:
        return next(iter(filters), None)
    for condition in filters:
        read_filter(condition, NOWHERE)
    return " AND ".join(f"({condition}\n)" if "--" in condition else f"({condition})" for condition in filters)


def _columns(columns: Sequence[str]) -> Items | None:
    """Each is a name, `name: expression`, or `expression AS name`."""
    items = Items()
    for column in columns:
        named = re.fullmatch(r"(\w+):(?!:)\s*(.+)", column, re.DOTALL)
        items.append(Entries(NOWHERE) if named else column)
        if named:
            items[-1].put(named[1], named[2], NOWHERE, named[2])
        items.places.append(NOWHERE)
        items.spellings.append(None if named else column)
    return items or None
