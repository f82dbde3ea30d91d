"""Gives every joint its SQL, its output names and types, and its steps."""

from collections.abc import Iterable, Mapping
from dataclasses import field, replace

import pyarrow as pa

from headrace.classes import dataclass
from headrace.contract import is_hidden
from headrace.contract.engine import Binder, BindError, Column
from headrace.errors import Code, Diagnostic, Diagnostics, Place, ProjectError, warning
from headrace.plan.final_columns import final_sql, is_shaped, with_final_keys
from headrace.plan.graph import Graph
from headrace.plan.hints import dotted_name_hint, unknown_column_hint
from headrace.plan.source_rules import resolve_with_rules
from headrace.plan.source_sql import source_sql, spell
from headrace.plan.sources import ResolvedSource, SourceResolver, check_filter_columns, unknown_column
from headrace.spec.model import CheckJoint, Joint, Pipeline, PythonJoint, SourceJoint, SqlJoint
from headrace.sql.column_refs import ColumnRef, OpaqueQuery
from headrace.sql.quoting import fold, split_name, tidy_name, typed_null
from headrace.sql.reader import read_query
from headrace.sql.relations import OpaqueNode, QueryPlan, Read, Subplan
from headrace.sql.selection import SELF
from headrace.sql.syntax import Syntax, Unparsable


@dataclass(frozen=True)
class CompiledJoint:
    """A joint with its SQL, outputs and plan. `columns` is None when not even their names are known."""

    joint: Joint
    sql: str | None
    upstream: tuple[str, ...]
    columns: tuple[Column, ...] | None
    query: QueryPlan
    source: ResolvedSource | None = None
    collates: bool = False
    """Whether its text may compare by other rules than bytes, which no type shows."""
    obstacles: tuple[Diagnostic, ...] = ()
    """Warnings that stop a run of this joint."""


@dataclass(frozen=True)
class Compiled:
    """The compiled joints, each after those that it reads, and the schemas of the tables behind sources."""

    graph: Graph
    joints: dict[str, CompiledJoint] = field(default_factory=dict)
    schemas: Mapping[str, pa.Schema] = field(default_factory=dict)
    diagnostics: Diagnostics = field(default_factory=Diagnostics)

    def ancestry(self, names: Iterable[str]) -> list[CompiledJoint]:
        return [self.joints[name] for name in self.graph.ancestry(names)]

    def knows_sources_of(self, name: str) -> bool:
        return all(other.joint.name in self.schemas for other in self.ancestry([name]) if other.source)


def compile_joints(
    pipeline: Pipeline,
    graph: Graph,
    names: Iterable[str],
    schemas: Mapping[str, pa.Schema],
    dialects: Mapping[str, str | None],
    binder: Binder,
) -> Compiled:
    """Compile `names`, which are in the graph's order. A source that `schemas` lacks has unknown types."""
    compiled = Compiled(graph, schemas=schemas)
    for name in names:
        joint = pipeline.joints[name]
        upstream = [compiled.joints[other] for other in graph.upstream[name] if other in compiled.joints]
        is_ready = len(upstream) == len(graph.upstream[name])
        with compiled.diagnostics.collect(joint.place):
            if isinstance(joint, SourceJoint):
                result = _source(joint, schemas.get(name), dialects.get(name), binder, compiled.diagnostics)
            elif isinstance(joint, PythonJoint) and is_ready:
                query = _opaque(upstream, [], f"'{name}' is Python")
                result = CompiledJoint(joint, None, graph.upstream[name], None, query)
            elif isinstance(joint, SqlJoint) and name in graph.syntax:
                if not is_ready:
                    _bind(joint, graph.syntax[name], [], binder, is_typed=False, has_names=False)
                    continue
                result = compile_sql(joint, graph.syntax[name], upstream, binder, compiled.diagnostics)
            else:
                continue
            if result.columns is not None:
                _define(joint, result.columns, binder)
                result.query.result.columns = [
                    (column.name, column.type, ref)
                    for column, (_, _, ref) in zip(result.columns, result.query.result.columns, strict=True)
                ]
            compiled.joints[name] = result
    return compiled


def types_of(binder: Binder, sql: str) -> list[str] | None:
    """Return DuckDB's types of a query; None if it refuses the query."""
    try:
        return [str(column.type) for column in binder.describe(sql) or ()]
    except BindError:
        return None


def _define(joint: Joint, columns: tuple[Column, ...], binder: Binder) -> None:
    try:
        binder.define(joint.name, columns)
    except BindError as error:
        message = f"A column of '{joint.label}' has a type that lasts only within one query: {error}"
        raise ProjectError(Code.UNSUPPORTED, message, "Cast it to an ordinary type, or leave it out.") from error


def _source(
    joint: SourceJoint, schema: pa.Schema | None, dialect: str | None, binder: Binder, problems: Diagnostics
) -> CompiledJoint:
    found = Diagnostics()
    base = None if schema is None else binder.columns(schema)
    resolver = SourceResolver(joint, base, {f.name for f in schema or () if is_hidden(f)}, found)
    source = resolve_with_rules(
        resolver, lambda so_far: _expression_types(so_far, binder, Diagnostics(), is_known=bool(base))
    )
    if base is not None:
        check_filter_columns(source, dialect, found)
    is_too_early = any(problem.code == Code.FILTER_TOO_EARLY for problem in found)
    types = {} if is_too_early else _expression_types(source, binder, found, is_known=base is not None)
    if base is not None and not source.outputs:
        found.error(Code.SOURCE_BAD_COLUMN, "The source has no column.", "Select at least one.", joint.place)
    found.raise_errors()
    obstacles = tuple(problem for problem in found if problem.code == Code.UNKNOWN_COLUMN)
    columns = tuple(Column(name, types.get(ref, ref.type)) for name, ref in source.outputs)
    is_whole = columns == tuple(base or ()) and not (source.declared or source.clauses or source.order)
    if base is not None and not obstacles and not (is_whole and binder.keeps(base)):
        binder.define(SELF, base)
        try:
            columns = tuple(binder.describe(source_sql(source, SELF, source.clauses, None)) or ())
        except BindError as error:
            raise ProjectError(Code.BAD_SQL, f"DuckDB refuses this source: {error}", "Correct it.") from error
    problems += found
    sql = source_sql(source, _full_name(joint), source.clauses, joint.selection.limit)
    collates = any(declared.expression.syntax.has_collation for declared in source.declared.values())
    outputs = None if source.unexpanded else columns
    return CompiledJoint(joint, sql, (), outputs, source.query(), source, collates, obstacles)


def check_names(joint: Joint, schema: pa.Schema) -> None:
    """Raise unless DuckDB can take the columns of a source's table."""
    if not schema.names:
        message = f"The table of '{joint.label}' has no column."
        raise ProjectError(Code.SOURCE_BAD_COLUMN, message, "Leave the table out.")
    seen: dict[str, str] = {}
    for name in schema.names:
        if not name or fold(name) in seen:
            message = (
                f"DuckDB cannot tell the columns '{seen.get(fold(name), '')}' and '{name}' of '{joint.label}' apart."
            )
            raise ProjectError(Code.DUPLICATE_COLUMN, message, "Give them distinct names, in a 'query' or the file.")
        seen[fold(name)] = name


def _expression_types(
    source: ResolvedSource, binder: Binder, problems: Diagnostics, *, is_known: bool
) -> dict[ColumnRef, str | None]:
    """Return the type of each expression. Each is checked alone, so that each problem has its own line."""
    types: dict[ColumnRef, str | None] = {ref: ref.type for ref in source.base}
    for ref, declared in source.declared.items():
        types[ref] = None
        # In a filter, the name of an output means the table's column if it turns out to have one.
        may_mean_others = declared.is_filter and bool(ref.needs) and not is_known
        is_typed = all(types[need] for need in ref.needs) and not may_mean_others
        needs = {need: f"__{i}" for i, need in enumerate(dict.fromkeys(ref.needs))}
        inputs = ", ".join(f"{typed_null(types[need])} AS {name}" for need, name in needs.items()) or "1"
        sql = spell(ref, needs.__getitem__)
        table = f"(SELECT {inputs})"
        query = f"SELECT 1 FROM {table} WHERE {sql}" if declared.is_filter else f"SELECT {sql} FROM {table}"
        try:
            [described] = binder.describe(query) or [Column("", None)]
            is_stated = declared.expression.node["class"] == "CAST"
            types[ref] = described.type if is_typed or is_stated else None
        except BindError as error:
            if declared.unknown and not error.is_syntax:
                earlier = (name for name, output in source.outputs if output in types and output is not ref)
                known = [*(base.name for base in source.base), *earlier]
                # A column that is only a name may have got its quotes from Headrace.
                written = "" if declared.expression.name else declared.expression.text
                for name in dict.fromkeys(declared.unknown):
                    problems.append(unknown_column(source.joint, name, known, declared.place, written))
            elif is_typed or error.is_syntax:
                code = Code.SOURCE_BAD_FILTER if declared.is_filter else Code.SOURCE_BAD_COLUMN
                message = f"DuckDB refuses {declared.expression.text[:200]}: {error}"
                problems.error(code, message, "Expressions are DuckDB SQL, whatever the storage.", declared.place)
    return types


def _full_name(joint: SourceJoint) -> str:
    table = joint.table
    if table.table is None:
        return SELF
    parts = (table.namespace, table.table) if table.namespace else split_name(table.table)
    return ".".join(map(tidy_name, (joint.storage_name or joint.catalog, *parts)))


def compile_sql(
    joint: SqlJoint, syntax: Syntax, upstream: list[CompiledJoint], binder: Binder, problems: Diagnostics
) -> CompiledJoint:
    """Compile one query over joints that `binder` knows."""
    has_names = all(other.columns is not None for other in upstream)
    if joint.expand and has_names:
        syntax = Syntax(joint.expand({column.name: column.type for column in upstream[0].columns or ()}, problems))
    is_typed = has_names and all(column.type for other in upstream for column in other.columns or ())
    columns = _bind(joint, syntax, upstream, binder, is_typed=is_typed, has_names=has_names)
    if is_shaped(joint):
        given = [column.name for column in columns or ()]
        if (sql := final_sql(joint, syntax.body(), given)) != syntax.body():
            syntax = Syntax(sql)
            columns = _bind(joint, syntax, upstream, binder, is_typed=is_typed, has_names=has_names)
        joint = with_final_keys(joint, given)
    if is_typed and columns is None:
        message = f"The columns of '{joint.label}' depend on its rows, so joints that read it are not checked."
        problems.append(warning(Code.UNKNOWN_TYPES, message, "List the values: ON x IN (...).", joint.query.place))
    collates = syntax.has_collation or any(other.collates for other in upstream)

    try:
        if collates or not has_names or (is_typed and columns is None):
            raise OpaqueQuery("COLLATE, or reads a joint that does" if collates else "columns that only a run can tell")
        relations = {fold(other.joint.name): other.query.result for other in upstream}
        query = read_query(
            syntax, joint.query.place, relations, lambda sql: types_of(binder, sql) if is_typed else None
        )
        if columns is not None and not _agree(query.result, columns, is_typed):
            raise OpaqueQuery("SQL whose columns the planner cannot trace")
    except (OpaqueQuery, Unparsable) as error:
        what = str(error) if isinstance(error, OpaqueQuery) else "SQL of which DuckDB gives no syntax tree"
        query = _opaque(upstream, columns or [], f"'{joint.label}' uses {what}")
    if not is_typed:
        traced = [Column(name, kind) for name, kind, _ in query.result.columns]
        if columns is not None:
            columns = [replace(column, type=known.type) for column, known in zip(columns, traced, strict=True)]
        elif traced and all(column.name for column in traced) and len({fold(c.name) for c in traced}) == len(traced):
            columns = traced
    names, outputs = tuple(other.joint.name for other in upstream), None if columns is None else tuple(columns)
    return CompiledJoint(joint, syntax.body(), names, outputs, query, collates=collates)


def _bind(
    joint: SqlJoint, syntax: Syntax, upstream: list[CompiledJoint], binder: Binder, *, is_typed: bool, has_names: bool
) -> list[Column] | None:
    """Return DuckDB's columns for a joint. Where types are unknown, only wrong syntax and names are errors."""
    if is_typed and len(upstream) == 1 and syntax.body() == f"SELECT * FROM {tidy_name(upstream[0].joint.name)}":
        columns = list(upstream[0].columns or ())
        if binder.keeps(columns):
            return columns
    try:
        if has_names:
            return binder.describe(syntax.body())
        binder.check_syntax(syntax.body())
    except BindError as error:
        place = joint.query.place.down(error.lines_down)
        if error.missing_column:
            known = (column.name for other in upstream for column in other.columns or ())
            is_generated = isinstance(joint, CheckJoint) and joint.kind not in ("expression", "custom")
            hint = unknown_column_hint(error.missing_column, known, "" if is_generated else syntax.body())
            message = f"'{joint.label}' uses the column '{error.missing_column}', which its inputs do not give."
            if isinstance(joint, CheckJoint):
                message = f"A check on '{joint.label}' uses the column '{error.missing_column}', which is not there."
            raise ProjectError(Code.UNKNOWN_COLUMN, message, hint, place) from error
        if is_typed or error.is_syntax:
            raise _invalid(joint, str(error), upstream, place) from error
    return None


def _invalid(joint: SqlJoint, problem: str, upstream: list[CompiledJoint], place: Place) -> ProjectError:
    what, hint = "The SQL of", "A joint is one DuckDB query over other joints, by name."
    if isinstance(joint, CheckJoint):
        what, hint = "A check on", "Correct it. Its SQL is DuckDB's."
    elif joint.expand:
        what, hint = "A transform of", "A transform is an expression of DuckDB SQL, computed for each row."
    known = (column.name for other in upstream for column in other.columns or ())
    hint = dotted_name_hint(known, joint.query.sql) or hint
    for other in upstream:
        problem = problem.replace(other.joint.name, other.joint.label)
    return ProjectError(Code.BAD_SQL, f"{what} '{joint.label}' is not valid: {problem}", hint, place)


def _agree(relation: Subplan, columns: list[Column], is_typed: bool) -> bool:
    """Whether the planner found the columns that the engine finds, which checks its reading of the SQL."""
    return len(relation.columns) == len(columns) and all(
        fold(column.name).startswith(fold(name)) and (not is_typed or kind in (None, column.type))
        for (name, kind, _), column in zip(relation.columns, columns, strict=True)
    )


def _opaque(upstream: list[CompiledJoint], columns: list[Column], reason: str) -> QueryPlan:
    reads = tuple(Read.of(other.query.result) for other in upstream)
    everything = ColumnRef.made_from("", (ref for read in reads for ref in read.columns))
    refs = tuple(ColumnRef.made_from(column.name, [everything]) for column in columns)
    return QueryPlan([Subplan(OpaqueNode(refs, reads, reason), [(ref.name, None, ref) for ref in refs])])
