"""Translates a whole query from DuckDB's SQL to Spark's, with its WITH, set operations and VALUES."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial

from sqlglot import exp

from headrace.spark.sql.casts import cast, convert, member, null
from headrace.spark.sql.expressions import value
from headrace.spark.sql.joins import bound, renamed
from headrace.spark.sql.parsing import described, disambiguated, only, parse
from headrace.spark.sql.scope import Correlation, SparkScope, Translation, resolved
from headrace.spark.sql.selects import MODIFIERS, SelectItem, over, select, select_list
from headrace.spark.sql.values import NULL, Oracle, Refused, SparkQuery, require_comparable
from headrace.sql.native import pinned
from headrace.sql.quoting import fold, typed_null

SETTINGS = {
    "spark.sql.ansi.enabled": "true",
    "spark.sql.session.timeZone": "UTC",
    "spark.sql.caseSensitive": "false",
    "spark.sql.decimalOperations.allowPrecisionLoss": "false",
    "spark.sql.parser.escapedStringLiterals": "false",
    "spark.sql.variable.substitute": "false",
    "spark.sql.crossJoin.enabled": "true",
    "spark.sql.groupByOrdinal": "true",
    "spark.sql.legacy.timeParserPolicy": "CORRECTED",
}
"""The Spark SQL settings that translated SQL relies on."""


def translate(
    sql: str,
    tables: Mapping[str, tuple[str, Sequence[tuple[str, str]]]],
    types_of: Callable[[str], list[str] | None],
    now: datetime,
    *,
    value_of: Callable[[str], str | None],
) -> str:
    """Spark SQL for a query that binds in DuckDB. Its columns are `c0`, `c1`, ..., each in its carrier type.

    `tables` gives, by folded name, a Spark view and its columns' names and types in DuckDB. The view's columns are
    named and typed like the result's. `types_of` gives DuckDB's types of a query, and `value_of` its text for an
    expression that reads no table; each gives None if DuckDB fails.
    """
    names = [name for _, columns in tables.values() for name, _ in columns]
    plain = disambiguated(sql, set(map(fold, names)))
    tree = parse(pinned(plain, "duckdb", now.astimezone(UTC) if now.tzinfo else now))
    spellings = defaultdict(set)
    for name in [*names, *(identifier.name for identifier in tree.find_all(exp.Identifier))]:
        spellings[fold(name)].add(name)
    relations = {
        joint: SparkQuery(f"SELECT * FROM {view}", tuple((fold(name), kind) for name, kind in columns))
        for joint, (view, columns) in tables.items()
    }
    translation = Translation(Oracle(types_of, value_of), query, dict(spellings))
    try:
        relation = query(tree, SparkScope(translation, relations))
    except RecursionError:
        raise Refused("a query that is nested this deeply") from None
    if (theirs := types_of(sql)) is not None:
        _check([kind for _, kind in relation.columns], theirs)
    return f"WITH {', '.join(translation.ctes)} {relation.sql}" if translation.ctes else relation.sql


def _check(ours: list[str], theirs: list[str]) -> None:
    """Refuse a translation whose types differ from DuckDB's, which shows that it read the query another way."""
    if len(ours) != len(theirs):
        raise Refused("this list of columns")
    for number, pair in enumerate(zip(ours, theirs, strict=True), 1):
        if pair[0] != pair[1] and set(pair) != {NULL, "INTEGER"}:
            raise Refused(f"column {number} as {pair[1]}")


def query(node: exp.Expr, scope: SparkScope) -> SparkQuery:
    if clause := node.args.get("with_"):
        scope = _with(clause, scope)
    if isinstance(node, exp.Select):
        return select(node, scope)
    if isinstance(node, exp.SetOperation):
        relation = _set_operation(node, scope)
    elif isinstance(node, exp.Subquery):
        only(node, "this", *MODIFIERS)
        relation = query(node.this, scope)
    elif isinstance(node, exp.Values):
        relation = _values(node, scope)
    else:
        raise Refused(described(node))
    if not any(map(node.args.get, ("order", "limit", "offset"))):
        return relation
    rows = bound(relation, "", scope)
    clauses = exp.Select(**{key: node.args.get(key) for key in ("order", "limit", "offset")})
    items = [SelectItem(column.name, resolved(column)) for column in rows.star]
    return over(clauses, rows, items, rows.seen_from(scope))


def _with(clause: exp.Expr, scope: SparkScope) -> SparkScope:
    """Translate WITH. Every CTE moves to the top of the query, under a name of its own."""
    only(clause, "expressions")
    for cte in clause.expressions:
        only(cte, "this", "alias", "materialized")
        link = scope.outer and Correlation(scope.outer.scope, refusal="a column of an outer query in WITH")
        relation = renamed(query(cte.this, replace(scope, outer=link)), cte.args["alias"])
        name = scope.translation.fresh("with")
        scope.translation.ctes.append(f"{name} AS ({relation.sql})")
        relations = {**scope.relations, fold(cte.alias): replace(relation, sql=f"SELECT * FROM {name}")}
        scope = replace(scope, relations=relations)
    return scope


def _operator(node: exp.Expr) -> str:
    operator = node.key.upper() if node.args.get("distinct") else f"{node.key.upper()} ALL"
    return f"{operator} BY NAME" if node.args.get("by_name") else operator


def _branches(node: exp.Expr) -> list[exp.Expr]:
    """Return the branches of a run of like unions, which DuckDB casts to their common type at once."""
    operator, found = _operator(node), []
    while True:
        only(node, "this", "expression", "distinct", "by_name", *MODIFIERS)
        found.append(node.expression)
        node = node.this
        if not isinstance(node, exp.Union) or _operator(node) != operator or any(map(node.args.get, MODIFIERS)):
            return [node, *reversed(found)]


def _set_operation(node: exp.Expr, scope: SparkScope) -> SparkQuery:
    operator, by_name, uses = _operator(node).removesuffix(" BY NAME"), node.args.get("by_name"), scope.outer_uses
    parts = [query(branch, scope) for branch in _branches(node)]
    if scope.outer_uses > uses:
        raise Refused(f"a column of an outer query in {operator}")
    names = [name for name, _ in parts[0].columns]
    if by_name:
        names = list(dict.fromkeys(name for part in parts for name, _ in part.columns))
        if "" in names:
            raise Refused("BY NAME with a column that has no alias")
    sources = [bound(part, "", scope) for part in parts]
    rows = [
        [rows.seen_from(scope).own("", name) for name in names] if by_name else [column.value for column in rows.star]
        for rows in sources
    ]
    nulls = (f"SELECT {', '.join(typed_null(found.kind if found else None) for found in row)}" for row in rows)
    kinds = scope.oracle.kinds(" UNION ALL ".join(nulls), operator)
    selects = []
    for row, part in zip(rows, sources, strict=True):
        pairs = zip(row, kinds, strict=True)
        listed = [convert(found.sql, found.kind, kind) if found else null(kind) for found, kind in pairs]
        if operator != "UNION ALL":
            for kind in kinds:
                require_comparable(kind, operator)
            listed = list(map(member, listed, kinds))
        selects.append(f"{select_list(listed)} FROM {part.sql}")
    is_sorted = operator == "UNION ALL" and any(part.is_sorted for part in parts)
    return SparkQuery(f" {operator} ".join(selects), tuple(zip(names, kinds, strict=True)), is_sorted)


def _values(node: exp.Expr, scope: SparkScope) -> SparkQuery:
    only(node, "expressions", "alias", *MODIFIERS)
    rows = [[value(part, scope) for part in row.expressions] for row in node.expressions]
    if not all(found.constant for row in rows for found in row):
        raise Refused("VALUES that are not constants")
    written = ", ".join(f"({', '.join(found.stand_in for found in row)})" for row in rows)
    kinds = scope.oracle.kinds(f"SELECT * FROM (VALUES {written})", "these VALUES")
    listed = (", ".join(map(partial(cast, scope.oracle), row, kinds)) for row in rows)
    names = ", ".join(f"c{i}" for i in range(len(kinds)))
    sql = f"SELECT * FROM VALUES {', '.join(f'({row})' for row in listed)} AS listed({names})"
    return SparkQuery(sql, tuple((f"col{i}", kind) for i, kind in enumerate(kinds)))
