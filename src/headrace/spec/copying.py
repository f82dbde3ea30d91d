"""The `copy` command's arguments as a pipeline: a source and a sink for each table."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import cast

from headrace.errors import NOWHERE, Code, Diagnostics, ProjectError, warning
from headrace.spec.copy_arguments import Copy, source_keys, with_values, write_strategy
from headrace.spec.documents import Entries
from headrace.spec.end_options import catalog_of, nested
from headrace.spec.ends import (
    FRAME,
    PIPE,
    STANDARD_INPUT,
    STANDARD_OUTPUT,
    STDIN_TABLE,
    End,
    end_at,
    stem_of,
    storage_name,
    whole_end,
)
from headrace.spec.joints.declarations import build_joint
from headrace.spec.joints.substitution import joint_with_values
from headrace.spec.keys import entries_at
from headrace.spec.mirrors import MIRROR
from headrace.spec.model import Catalog, Joint, Pipeline, Replication, SourceJoint
from headrace.spec.patterns import Pattern
from headrace.spec.table_names import PATH_CATALOGS
from headrace.spec.variables import Variables
from headrace.sql.quoting import fold

_WITHOUT_PATTERNS = ("filesystem", "rest_api", STANDARD_INPUT, FRAME)
_OF_A_FILE_SINK = ("header", "date_folder_partitions")
_ONE_TABLE = re.compile(r"\.(parquet|parq|pq|csv|tsv|jsonl?|ndjson|avro|xlsx?|gz|zst|delta)$", re.IGNORECASE)


def copy_pipeline(copy: Copy, root: Path, given: Mapping[str, object]) -> Pipeline:
    """Return the pipeline of a copy. `given` are the values of `--var`, which declares them."""
    catalogs: dict[str, Catalog] = {}
    joints: dict[str, Joint] = {}
    problems = Diagnostics()
    variables = Variables().overridden(given, problems, declares=True)
    copy = with_values(copy, variables)
    if copy.mode == MIRROR and copy.watermarks:
        message = "--watermark has no effect: a mirror finds its changes without one."
        problems.append(warning(Code.NO_EFFECT, message, "Leave it out."))
        copy = replace(copy, watermarks=())
    if copy.lists_tables or copy.exclude or _has_patterns(copy, root):
        return _replicated(copy, root, variables, problems)
    for number, ends in enumerate(_pairs(copy, root)):
        names = [f"from{number or ''}", f"to{number or ''}"]
        # A catalog's `header` speaks only of reading, so these go to the sink itself.
        of_sink = _OF_A_FILE_SINK if ends[1].type == "filesystem" else ()
        to_options = entries_at(NOWHERE, **{key: copy.to_options.get(key) for key in of_sink})
        rest = replace(copy, to_options={key: value for key, value in copy.to_options.items() if key not in of_sink})
        own, options = _catalogs(rest, ends, names, has_several=len(set(copy.tables)) > 1)
        catalogs |= own
        for joint in _joints(copy, ends, names, (options, to_options or None), root, variables, problems):
            if fold(joint.name) in map(fold, joints):
                message = f"Two of the tables would be copied under the name '{stem_of(ends[0])}'."
                raise ProjectError(Code.DUPLICATE_NAME, message, "Copy one of them alone, with --to-table.")
            joints[joint.name] = joint
    return Pipeline(
        root, catalogs, joints, diagnostics=tuple(dict.fromkeys(problems)), invocation=None, variables=variables
    )


def _catalogs(
    copy: Copy, ends: tuple[End, End], names: Sequence[str], *, has_several: bool
) -> tuple[dict[str, Catalog], Entries | None]:
    """Return the catalogs of both ends, and the options of the source joint."""
    (source, target), own = ends, None
    options, to_options = (
        nested(copy.options, source.type, "--option"),
        nested(copy.to_options, target.type, "--to-option"),
    )
    # Only a folder's catalog takes `types`, for those of its tables that have such a column.
    if "types" in options and not (has_several and source.type == "filesystem"):
        own = entries_at(NOWHERE, types=options.pop("types"))
    both = catalog_of(names[0], source, options, "--option"), catalog_of(names[1], target, to_options, "--to-option")
    return {catalog.name: catalog for catalog in both}, own


def _has_patterns(copy: Copy, root: Path) -> bool:
    """Whether a table is a pattern of names. In a folder, it is the glob of one table's files."""
    patterns = (table for table in copy.tables if not Pattern(table).is_name)
    return any(_source(copy, table, root).type not in _WITHOUT_PATTERNS for table in patterns)


def _replicated(copy: Copy, root: Path, variables: Variables, problems: Diagnostics) -> Pipeline:
    """Return the pipeline of a copy whose tables are known only once FROM has listed them."""
    if copy.source is None:
        raise ProjectError(Code.USAGE, "A frame is one table, so none can be excluded.", "Leave 'exclude' out.")
    ends = {"from": whole_end(copy.source, root), "to": whole_end(copy.target, root)}
    if ends["to"].type in PATH_CATALOGS and _ONE_TABLE.search(copy.target):
        raise ProjectError(
            Code.USAGE, "Several tables cannot be copied into one.", "Give TO as a database or a folder."
        )
    catalogs, options = _catalogs(copy, (ends["from"], ends["to"]), list(ends), has_several=True)
    writing = {
        "to_table": copy.to_table,
        "write_strategy": write_strategy(copy),
        "on_schema_change": copy.on_schema_change,
    }
    defaults = joint_with_values(
        entries_at(NOWHERE, **source_keys(copy, "to"), **writing, options=options), variables, problems
    )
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
    pipeline = Pipeline(root, catalogs, diagnostics=tuple(problems), invocation=None, variables=variables)
    return replace(pipeline, replications=(replication,))


def _pairs(copy: Copy, root: Path) -> list[tuple[End, End]]:
    """The source and the target of each table. With several tables, TO is the database or folder that holds them."""
    sources = [_source(copy, table, root) for table in dict.fromkeys(copy.tables) or [None]]
    if sources[0].table is None:
        raise ProjectError(
            Code.USAGE, "FROM is a database, so a table must be named.", "Add --table NAME, or --table '*' for all."
        )
    if copy.target == PIPE:
        return [(sources[0], _standard_output(copy))]
    whole = end_at(copy.target, copy.to_table, root)
    if sources[0].type in (STANDARD_INPUT, FRAME):
        return [(sources[0], _named(copy, sources[0], whole))]
    if len(sources) == 1:
        return [(sources[0], whole)]
    if copy.to_table is not None or _ONE_TABLE.search(whole.table or ""):
        hint = "Give TO as a database or a folder, with no --to-table; or copy one table at a time."
        raise ProjectError(Code.USAGE, "Several tables cannot be copied into one.", hint)
    return [(source, end_at(copy.target, stem_of(source), root)) for source in sources]


def _source(copy: Copy, table: str | None, root: Path) -> End:
    if copy.source is None:
        return End(FRAME, table="frame")
    return End(STANDARD_INPUT, table=STDIN_TABLE) if copy.source == PIPE else end_at(copy.source, table, root)


def _named(copy: Copy, source: End, target: End) -> End:
    """Return the target of rows that have no name of their own. One `table` may give them one."""
    if len(set(copy.tables)) > 1:
        raise ProjectError(Code.USAGE, f"FROM is one table, as it is {source.type}.", "Leave --table out.")
    if (table := target.table or next(iter(copy.tables), None)) is None:
        hint = "Add to_table='NAME'." if source.type == FRAME else "Add --to-table NAME."
        raise ProjectError(Code.USAGE, "TO is a database, and FROM has no name to give its table.", hint)
    return replace(target, table=table)


def _standard_output(copy: Copy) -> End:
    refused = {
        "several tables": len(set(copy.tables)) > 1,
        "--to-table": copy.to_table is not None,
        f"mode {copy.mode}": copy.mode not in (None, "append", "replace"),
        "--key": copy.keys,
        "--rejects": copy.rejects is not None,
        "--watermark": copy.watermarks,
    }
    for what, is_given in refused.items():
        if is_given:
            message = f"Standard output takes one table's rows and keeps none, so it cannot be used with {what}."
            raise ProjectError(Code.USAGE, message, "Leave that out, or give TO as a folder or a database.")
    return End(STANDARD_OUTPUT, table="stdout")


def _joints(
    copy: Copy,
    ends: tuple[End, End],
    catalogs: Sequence[str],
    options: tuple[Entries | None, Entries | None],
    root: Path,
    variables: Variables,
    warnings: Diagnostics,
) -> list[Joint]:
    source, target = ends
    stem = stem_of(source)
    table = target.table or stem
    names = [stem, stem_of(End(target.type, table=table))]
    if fold(names[0]) == fold(names[1]):
        names[0] += "_source"
    reading = entries_at(
        NOWHERE, catalog=catalogs[0], table=source.table, options=options[0], **source_keys(copy, catalogs[1])
    )
    writing = entries_at(
        NOWHERE,
        catalog=catalogs[1],
        table=table,
        options=options[1],
        upstream=[names[0]],
        write_strategy=write_strategy(copy),
        on_schema_change=copy.on_schema_change,
    )
    problems, joints = Diagnostics(), []
    for name, entries, kind in zip(names, (reading, writing), ("source", "sink"), strict=True):
        with problems.collect():
            joints.append(build_joint(joint_with_values(entries, variables, warnings), name, kind))
    problems.raise_errors()
    return [replace(cast("SourceJoint", joints[0]), storage_name=storage_name(source, root)), joints[1]]
