"""Turns the keys of a joint into the model."""

import re
from dataclasses import replace
from typing import Any, Literal

from headrace.errors import Code, Diagnostics, ProjectError
from headrace.options import Options, parse_options
from headrace.spec.column_names import ColumnNames
from headrace.spec.documents import Entries, Items, listed
from headrace.spec.joints.strategies import read_strategy, write_of
from headrace.spec.keys import (
    RULE_KEYS,
    MissingColumns,
    RuleList,
    check_known,
    check_table_or_query,
    read_tags,
    read_watermark,
    varied_options,
)
from headrace.spec.mirrors import OnSchemaChange, reads_log
from headrace.spec.model import Joint, PythonJoint, SinkJoint, SourceJoint, SqlJoint, Text
from headrace.spec.rejects import on_bad_row, read_rejects
from headrace.sql.quoting import fold, split_name, tidy_name
from headrace.sql.selection import SELF, Item, Selection, Star, read_column, read_filter, read_limit, read_select
from headrace.sql.selection_text import select_text
from headrace.tables import TableRef

CHECKPOINT = "checkpoint"
_SELECTING = ("columns", "filter", "limit")


class JointKeys(Options, frozen=True, kw_only=True):
    name: str | None = None
    type: str | None = None
    description: str | None = None
    tags: Any = None
    engine: str | None = None
    eager: bool = False
    fusion_strategy: Literal["cte", "temp_view"] | None = None
    materialization_strategy: Literal["arrow", "temp_table"] | None = None
    quality: Any = None


class SourceKeys(JointKeys, frozen=True, kw_only=True):
    catalog: str
    table: str | None = None
    sql: str | None = None
    query: str | None = None
    function: str | None = None
    columns: Any = None
    filter: Any = None
    limit: Any = None
    native_filter: str | None = None
    watermark_columns: str | list[str] | None = None
    watermark: Any = None
    changes: str | None = None
    on_bad_row: Any = None
    value_rules: RuleList = None
    hash_columns: RuleList = None
    masking_rules: RuleList = None
    missing_column_policy: MissingColumns = "error"
    options: dict[str, Any] | None = None


class SqlKeys(JointKeys, frozen=True, kw_only=True):
    upstream: str | list[str] | None = None
    sql: str | None = None


class PythonKeys(JointKeys, frozen=True, kw_only=True):
    function: str
    upstream: str | list[str] | None = None


class SinkKeys(SqlKeys, frozen=True, kw_only=True):
    catalog: str
    table: str
    columns: Any = None
    filter: Any = None
    limit: Any = None
    write_strategy: str | dict[str, Any] = "append"
    on_schema_change: OnSchemaChange = "evolve"
    per_batch: bool = False
    audit_columns: bool = False
    column_names: ColumnNames = "keep"
    options: dict[str, Any] | None = None


def build_joint(entries: Entries, name: str, folder_type: str) -> Joint:
    entries.keep_spelling("name", "type", "description", "catalog", "table", "filter", "native_filter")
    builders = {"source": _source, "sql": _sql, "python": _python, "sink": _sink, CHECKPOINT: _checkpoint}
    kind = entries.get("type") or folder_type
    check_known("joint type", kind, builders, entries.where("type"))
    if name.startswith("__"):
        message = "Names that start with two underscores are Headrace's own."
        raise ProjectError(Code.BAD_SETTING, message, "Rename the joint.", entries.where("name"))
    return replace(builders[kind](entries, name), tags=read_tags(entries))


def _source(entries: Entries, name: str) -> Joint:
    problems = Diagnostics()
    with problems.collect():
        keys = parse_options(SourceKeys, entries, "a source joint", entries.where)
    with problems.collect(entries.where("sql")):
        selection = read_selection(entries)
    with problems.collect():
        check_table_or_query(entries)
    with problems.collect():
        is_logged = reads_log(entries)
    with problems.collect():
        watermark = read_watermark(entries, "watermark_columns")
    with problems.collect():
        rejects = None if (declared := on_bad_row(entries)) is None else read_rejects(declared, name)
    problems.raise_errors()
    joint = SourceJoint(
        name=name,
        place=entries.place,
        settings=entries,
        catalog=keys.catalog,
        table=TableRef(_table(keys, selection, entries), None, keys.query, keys.function, keys.options or {}),
        selection=selection,
        native_filter=None if keys.native_filter is None else Text(keys.native_filter, entries.where("native_filter")),
        watermark=watermark,
        reads_log=is_logged,
        varied=varied_options(entries.get("options")),
        rejects=rejects,
    )
    if not any(key in entries for key in RULE_KEYS):
        return joint
    from headrace.spec.rules.sources import with_rules

    return with_rules(joint, skips_missing=keys.missing_column_policy == "ignore")


def _table(keys: SourceKeys, selection: Selection, entries: Entries) -> str | None:
    """The source's table. FROM may spell the table out in place of `__self`, as the compiled SQL does."""
    named = [fold(part) for part in selection.table]
    if named == [SELF]:
        return keys.table
    if keys.table is None and keys.query is None:
        parts = selection.table[1:] if len(named) > 1 and named[0] == fold(keys.catalog) else selection.table
        return ".".join(parts)
    full = [fold(part) for part in (keys.catalog, *split_name(keys.table or ""))]
    if full[-len(named) :] != named and named[-1] != fold(keys.table or ""):
        message = f"The SQL reads '{'.'.join(selection.table)}', which is not this source's table."
        hint = f"Write FROM {SELF}. To read another joint, use a SQL joint."
        raise ProjectError(Code.SOURCE_MANY_TABLES, message, hint, entries.where("sql"))
    return keys.table


def read_selection(entries: Entries, kind: str = "source") -> Selection:
    declared = [key for key in _SELECTING if entries.get(key) is not None]
    if isinstance(entries.get("sql"), str):
        if declared:
            message = f"A {kind} has SQL, or else columns, filter and limit. This one has SQL and '{declared[0]}'."
            hint = f"Move '{declared[0]}' into the SQL, or remove the SQL."
            raise ProjectError(Code.SOURCE_MIXED_FORMS, message, hint, entries.where(declared[0]))
        return read_select(entries["sql"], entries.where("sql"))
    problems = Diagnostics()
    items = _columns(entries, problems) if "columns" in declared else (Star(entries.place),)
    selection = Selection(items)
    with problems.collect(entries.where("filter")):
        if isinstance(entries.get("filter"), str):
            selection = Selection(items, read_filter(entries["filter"], entries.where("filter")))
        elif "filter" in entries:
            hint = "Write one expression, joining its parts with AND, or remove the key."
            raise ProjectError(Code.SOURCE_BAD_FILTER, "The filter is not exactly one valid expression.", hint)
    with problems.collect():
        limit = read_limit(entries["limit"], entries.where("limit")) if "limit" in declared else None
    problems.raise_errors()
    return replace(selection, limit=limit)


def _columns(entries: Entries, problems: Diagnostics) -> tuple[Item | Star, ...]:
    columns = entries["columns"]
    hint = "List each column as '- name' or '- name: expression'."
    if not isinstance(columns, Items) or not columns:
        message = "'columns' must be a list, and not empty."
        problems.error(Code.SOURCE_BAD_COLUMN, message, hint, entries.where("columns"))
        return ()
    items = []
    for value, spelling, place in zip(columns, columns.spellings, columns.places, strict=True):
        with problems.collect(place):
            if isinstance(value, Entries) and len(value) == 1 and value.spellings.get(name := next(iter(value))):
                items.append(read_column(name, value.spellings[name], value.where(name)))
            elif spelling:
                items.append(read_column(None, spelling if is_sql_column(spelling) else tidy_name(spelling), place))
            else:
                raise ProjectError(Code.SOURCE_BAD_COLUMN, "This column is not exactly one valid expression.", hint)
    return tuple(items)


def is_sql_column(text: str) -> bool:
    """`- order`, `- Order Date` and `- 50%` are names. Quotes, a star, a call or AS make it SQL."""
    is_call = "(" in text.split(" ")[0]
    return is_call or text.startswith(('"', "*", f"{SELF}.")) or " as " in text.lower() or ";" in text


def _sql(entries: Entries, name: str) -> Joint:
    keys = parse_options(SqlKeys, entries, "a SQL joint", entries.where)
    if not keys.sql:
        raise ProjectError(Code.BAD_SQL, "The SQL joint has no query.", "Write one SELECT over other joints.")
    query = Text(keys.sql, entries.where("sql"))
    return SqlJoint(name=name, place=entries.place, settings=entries, query=query, upstream=listed(keys.upstream))


def _python(entries: Entries, name: str) -> Joint:
    keys = parse_options(PythonKeys, entries, "a Python joint", entries.where)
    if not re.fullmatch(r"\w+(\.\w+)*[:.]\w+(\.\w+)*", keys.function):
        hint = "Write module:callable. The name of a module has only letters, digits and underscores."
        message = f"'{keys.function}' is not the name of a function."
        raise ProjectError(Code.BAD_SETTING, message, hint, entries.where("function"))
    upstream = listed(keys.upstream)
    return PythonJoint(name=name, place=entries.place, settings=entries, function=keys.function, upstream=upstream)


def _sink(entries: Entries, name: str) -> SinkJoint:
    problems = Diagnostics()
    with problems.collect():
        keys = parse_options(SinkKeys, entries, "a sink", entries.where)
    with problems.collect(entries.where("write_strategy")):
        strategy, watermark, mirror = read_strategy(entries)
    problems.raise_errors()
    upstream = listed(keys.upstream)
    selecting = [key for key in _SELECTING if entries.get(key) is not None]
    selection = read_selection(entries, "sink") if selecting else None
    if keys.sql:
        query = Text(keys.sql, entries.where("sql"))
    elif len(upstream) == 1 and selection:
        query = Text(select_text(replace(selection, table=upstream)), entries.where(selecting[0]))
    elif len(upstream) == 1:
        query = Text(f"SELECT * FROM {tidy_name(upstream[0])}", entries.where("upstream"))
    else:
        hint = "Name one joint in 'upstream', or give the sink SQL of its own."
        raise ProjectError(Code.BAD_SETTING, "A sink without SQL needs exactly one upstream.", hint)
    return SinkJoint(
        name=name,
        place=entries.place,
        settings=entries,
        query=query,
        upstream=upstream,
        catalog=keys.catalog,
        table=TableRef(keys.table, options=keys.options or {}),
        write=replace(write_of(strategy), evolves=keys.on_schema_change == "evolve"),
        watermark=watermark,
        effective_column=strategy.effective_column,
        per_batch=keys.per_batch or strategy.per_batch,
        replaces_window=strategy.replace_by_watermark,
        mirror=mirror,
        audit_columns=keys.audit_columns,
        column_names=keys.column_names,
    )


def _checkpoint(entries: Entries, name: str) -> Joint:
    """Rivet's checkpoint is a sink that later joints read, and that replaces its table by default."""
    if entries.get("write_strategy") is None:
        entries.put("write_strategy", "replace", entries.place)
    return replace(_sink(entries, name), is_intermediate=True)
