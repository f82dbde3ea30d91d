"""Turns the keys of a joint into the model."""

from typing import Any

from headrace.contract import Mode, Options, TableRef, Write, parse_options
from headrace.errors import Code, Diagnostics, Place, ProjectError, suggest
from headrace.spec.documents import Entries, Items
from headrace.spec.model import Joint, SinkJoint, SourceJoint, SqlJoint, Text
from headrace.sql.quoting import fold, split_name, tidy_name
from headrace.sql.selection import (
    SELF,
    Conjunct,
    Item,
    Selection,
    Star,
    read_column,
    read_filter,
    read_limit,
    read_select,
)


class JointKeys(Options, frozen=True, kw_only=True):
    name: str | None = None
    type: str | None = None
    description: str | None = None
    tags: Any = None
    engine: str | None = None
    eager: bool = False
    sql: str | None = None


class SourceKeys(JointKeys, frozen=True, kw_only=True):
    catalog: str
    table: str | None = None
    query: str | None = None
    function: str | None = None
    columns: Any = None
    filter: Any = None
    limit: Any = None
    native_filter: str | None = None
    options: dict[str, Any] | None = None


class SqlKeys(JointKeys, frozen=True, kw_only=True):
    upstream: str | list[str] | None = None


class SinkKeys(SqlKeys, frozen=True, kw_only=True):
    catalog: str
    table: str
    write_strategy: str | dict[str, Any] = "append"
    options: dict[str, Any] | None = None


class StrategyKeys(Options, frozen=True, kw_only=True):
    mode: str = "append"


def build_joint(entries: Entries, name: str, folder_type: str) -> Joint:
    entries.keep_spelling("name", "type", "description", "catalog", "table", "filter", "native_filter")
    builders = {"source": _source, "sql": _sql, "sink": _sink}
    kind = entries.get("type") or folder_type
    if not isinstance(kind, str) or kind not in builders:
        message = f"There is no joint type '{kind}'."
        raise ProjectError(Code.BAD_SETTING, message, suggest(str(kind), builders), entries.where("type"))
    if name.startswith("__"):
        message = "Names that start with two underscores are Headrace's own."
        raise ProjectError(Code.BAD_SETTING, message, "Rename the joint.", entries.where("name"))
    return builders[kind](entries, name)


def _source(entries: Entries, name: str) -> Joint:
    problems = Diagnostics()
    with problems.collect():
        keys = parse_options(SourceKeys, entries, "a source joint", entries.where)
    with problems.collect(entries.where("sql")):
        selection = _selection(entries)
    if entries.get("table") and entries.get("query"):
        message = "A source reads a 'table' or a 'query', not both."
        problems.error(Code.BAD_SETTING, message, "Remove one of them.", entries.where("query"))
    problems.raise_errors()
    return SourceJoint(
        name=name,
        place=entries.place,
        engine=keys.engine,
        settings=entries,
        catalog=keys.catalog,
        table=TableRef(_table(keys, selection, entries), None, keys.query, keys.function, keys.options or {}),
        selection=selection,
        native_filter=None if keys.native_filter is None else Text(keys.native_filter, entries.where("native_filter")),
    )


def _table(keys: SourceKeys, selection: Selection, entries: Entries) -> str | None:
    """FROM may spell the table out in place of `__self`, as the compiled SQL does."""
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


def _selection(entries: Entries) -> Selection:
    declared = [key for key in ("columns", "filter", "limit") if entries.get(key) is not None]
    if isinstance(entries.get("sql"), str):
        if declared:
            message = f"A source has SQL, or else columns, filter and limit. This one has SQL and '{declared[0]}'."
            hint = f"Move '{declared[0]}' into the SQL, or remove the SQL."
            raise ProjectError(Code.SOURCE_MIXED_FORMS, message, hint, entries.where(declared[0]))
        return read_select(entries["sql"], entries.where("sql"))
    problems = Diagnostics()
    items = _columns(entries, problems) if "columns" in declared else (Star(entries.place),)
    conjuncts: tuple[Conjunct, ...] = ()
    limit = None
    with problems.collect(entries.where("filter")):
        if isinstance(entries.get("filter"), str):
            conjuncts = read_filter(entries["filter"], entries.where("filter"))
        elif "filter" in entries:
            hint = "Write one expression, joining its parts with AND, or remove the key."
            raise ProjectError(Code.SOURCE_BAD_FILTER, "The filter is not exactly one valid expression.", hint)
    with problems.collect():
        limit = read_limit(entries["limit"], entries.where("limit")) if "limit" in declared else None
    problems.raise_errors()
    return Selection(items, conjuncts, limit=limit)


def _columns(entries: Entries, problems: Diagnostics) -> tuple[Item | Star, ...]:
    listed = entries["columns"]
    hint = "List each column as '- name' or '- name: expression'."
    if not isinstance(listed, Items) or not listed:
        problems.error(
            Code.SOURCE_BAD_COLUMN, "'columns' must be a list, and not empty.", hint, entries.where("columns")
        )
        return ()
    items = []
    for value, spelling, place in zip(listed, listed.spellings, listed.places, strict=True):
        with problems.collect(place):
            if isinstance(value, Entries) and len(value) == 1 and value.spellings.get(name := next(iter(value))):
                items.append(read_column(name, value.spellings[name], value.where(name)))
            elif spelling:
                items.append(_bare_column(spelling, place))
            else:
                raise ProjectError(Code.SOURCE_BAD_COLUMN, "This column is not exactly one valid expression.", hint)
    return tuple(items)


def _bare_column(text: str, place: Place) -> Item | Star:
    """`- order`, `- Order Date` and `- 50%` are names. Quotes, a star, a call or AS make it SQL."""
    is_sql = (
        text.startswith(('"', "*", f"{SELF}.")) or " as " in text.lower() or ";" in text or "(" in text.split(" ")[0]
    )
    return read_column(None, text if is_sql else tidy_name(text), place)


def _upstream(keys: SqlKeys) -> tuple[str, ...]:
    if isinstance(keys.upstream, str):
        return tuple(name.strip() for name in keys.upstream.split(","))
    return tuple(keys.upstream or ())


def _sql(entries: Entries, name: str) -> Joint:
    keys = parse_options(SqlKeys, entries, "a SQL joint", entries.where)
    if not keys.sql:
        raise ProjectError(Code.BAD_SQL, "The SQL joint has no query.", "Write one SELECT over other joints.")
    query = Text(keys.sql, entries.where("sql"))
    return SqlJoint(
        name=name, place=entries.place, engine=keys.engine, settings=entries, query=query, upstream=_upstream(keys)
    )


def _sink(entries: Entries, name: str) -> Joint:
    problems = Diagnostics()
    with problems.collect():
        keys = parse_options(SinkKeys, entries, "a sink", entries.where)
    with problems.collect(entries.where("write_strategy")):
        write = _strategy(entries.get("write_strategy"))
    problems.raise_errors()
    upstream = _upstream(keys)
    if keys.sql:
        query = Text(keys.sql, entries.where("sql"))
    elif len(upstream) == 1:
        query = Text(f"SELECT * FROM {tidy_name(upstream[0])}", entries.where("upstream"))
    else:
        hint = "Name one joint in 'upstream', or give the sink SQL of its own."
        raise ProjectError(Code.BAD_SETTING, "A sink without SQL needs exactly one upstream.", hint)
    return SinkJoint(
        name=name,
        place=entries.place,
        engine=keys.engine,
        settings=entries,
        query=query,
        upstream=upstream,
        catalog=keys.catalog,
        table=TableRef(keys.table, options=keys.options or {}),
        write=write,
    )


def _strategy(declared: object) -> Write:
    if isinstance(declared, Entries):
        keys = parse_options(StrategyKeys, declared, "a write strategy", declared.where)
    else:
        keys = StrategyKeys(mode=declared if isinstance(declared, str) else "append")
    modes = (Mode.APPEND, Mode.REPLACE)
    if keys.mode not in modes:
        raise ProjectError(Code.BAD_SETTING, f"There is no write mode '{keys.mode}'.", suggest(keys.mode, modes))
    return Write(Mode(keys.mode))
