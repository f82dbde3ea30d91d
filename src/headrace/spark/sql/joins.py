"""FROM: tables, subqueries and their joins."""

from dataclasses import dataclass, replace

from sqlglot import exp

from headrace.spark.sql.casts import equal
from headrace.spark.sql.expressions import condition, value
from headrace.spark.sql.functions import call_function
from headrace.spark.sql.parsing import described, is_call, is_query, only
from headrace.spark.sql.scope import BoundColumn, Correlation, SparkScope
from headrace.spark.sql.values import Refused, SparkQuery, Value
from headrace.sql.quoting import fold


@dataclass(frozen=True)
class FromClause:
    """A translated FROM, or a part of one, with the columns that it brings into sight."""

    sql: str = ""
    columns: tuple[BoundColumn, ...] = ()
    star: tuple[BoundColumn, ...] = ()
    is_sorted: bool = False

    def seen_from(self, scope: SparkScope) -> SparkScope:
        return replace(scope, columns=self.columns, star=self.star, is_sorted=self.is_sorted)

    def beside(self, other: "FromClause", sql: str) -> "FromClause":
        return FromClause(sql, self.columns + other.columns, self.star + other.star, self.is_sorted or other.is_sorted)


def source(first: exp.Expr, joins: list[exp.Expr], scope: SparkScope) -> FromClause:
    """Translate FROM and its joins. A comma binds more loosely than JOIN."""
    chains: list[tuple[exp.Expr, list[exp.Expr]]] = [(first, [])]
    for join in joins:
        if any(part for key, part in join.args.items() if key != "this"):
            chains[-1][1].append(join)
        else:
            chains.append((join.this, []))
    whole = FromClause()
    for head, rest in chains:
        is_apart = bool(whole.sql) and any(join.text("side").upper() in ("RIGHT", "FULL") for join in rest)
        chain = _entry(head, whole, scope, "a lateral subquery before a RIGHT or FULL join" if is_apart else "")
        for join in rest:
            chain = _join(whole, chain, join, scope)
        sql = f"({chain.sql})" if is_apart else chain.sql
        whole = whole.beside(chain, f"{whole.sql} CROSS JOIN {sql}" if whole.sql else sql)
    return whole


def renamed(relation: SparkQuery, alias: exp.Expr | None) -> SparkQuery:
    """Give a query the names that an alias lists, with DuckDB's suffix on a repeated one."""
    given = [fold(name.name) for name in alias.args.get("columns") or ()] if alias else []
    columns: list[tuple[str, str]] = []
    taken: set[str] = set()
    for number, (name, kind) in enumerate(relation.columns):
        name = base = given[number] if number < len(given) else name
        copies = 0
        while name and name in taken:
            copies += 1
            name = f"{base}_{copies}"
        taken.add(name)
        columns.append((name, kind))
    return replace(relation, columns=tuple(columns))


def bound(relation: SparkQuery, table: str, scope: SparkScope) -> FromClause:
    fresh = scope.translation.fresh
    columns = tuple(BoundColumn(table, name, Value(kind, fresh())) for name, kind in relation.columns)
    sql = f"({relation.sql}) AS {fresh('t')}({', '.join(column.value.sql for column in columns)})"
    return FromClause(sql, columns, columns, relation.is_sorted)


def _entry(node: exp.Expr, before: FromClause, scope: SparkScope, no_lateral: str = "") -> FromClause:
    alias, prefix = node.args.get("alias"), ""
    if isinstance(node, exp.Subquery) and isinstance(node.this, exp.Table) and not alias:
        only(node, "this")
        first = node.this.copy()
        joins = first.args.pop("joins", None) or []
        link = Correlation(before.seen_from(scope), refusal="a lateral column in a join in parentheses")
        nested = source(first, joins, scope.inside(link))
        return replace(nested, sql=f"({nested.sql})" if joins else nested.sql)
    if isinstance(node, exp.Table):
        only(node, "this", "alias")
        relation = _table(node.this, scope)
    elif isinstance(node, exp.Lateral | exp.Subquery | exp.Values):
        only(node, "this", "alias", "expressions")
        # In DuckDB any subquery may read the tables to its left, with or without LATERAL.
        link = Correlation(before.seen_from(scope), refusal=no_lateral)
        query = node if isinstance(node, exp.Values) else node.this
        relation = scope.translation.query(query, scope.inside(link) if before.sql else scope)
        prefix = "LATERAL " if link.uses else ""
    else:
        raise Refused(f"{described(node)} in FROM")
    name = node.alias or (node.name if isinstance(node, exp.Table) else "")
    entry = bound(renamed(relation, alias), fold(name), scope)
    return replace(entry, sql=prefix + entry.sql)


def _table(node: exp.Expr, scope: SparkScope) -> SparkQuery:
    if isinstance(node, exp.Identifier) and fold(node.name) in scope.relations:
        return scope.relations[fold(node.name)]
    if is_call(node, "range"):
        bounds = (str(scope.oracle.whole(value(arg, scope), "range with a bound")) for arg in node.expressions)
        return SparkQuery(f"SELECT id FROM range({', '.join(bounds)})", (("range", "BIGINT"),))
    raise Refused(f"the table {node.name}" if isinstance(node, exp.Identifier) else f"{described(node)} in FROM")


def _join(earlier: FromClause, left: FromClause, join: exp.Expr, scope: SparkScope) -> FromClause:
    only(join, "this", "on", "using", "side", "kind", "method")
    side, kind, method = (join.text(key).upper() for key in ("side", "kind", "method"))
    if method not in ("", "NATURAL") or kind not in ("", "INNER", "OUTER", "CROSS", "SEMI", "ANTI"):
        raise Refused(f"{method or kind} JOIN")
    filters = kind in ("SEMI", "ANTI")
    if filters and side:
        raise Refused(f"{side} {kind} JOIN")
    word, uses = f"LEFT {kind}" if filters else side or "INNER", scope.outer_uses
    no_lateral = "" if word in ("INNER", "LEFT") else f"a lateral subquery in a {side or kind} join"
    right = _entry(join.this, earlier.beside(left, left.sql), scope, no_lateral)
    both, tests = left.beside(right, ""), []
    names = [fold(name.name) for name in join.args.get("using") or ()]
    if method:
        names = [column.name for column in right.star if any(column.name == other.name for other in left.star)]
    for name in dict.fromkeys(names):
        both, test = _using(name, left, right, both, side, scope)
        tests.append(test)
    if on := join.args.get("on"):
        if any(map(is_query, on.walk())):
            raise Refused("a subquery in ON")
        for column in on.find_all(exp.Column):
            parts = fold(column.table), fold(column.name)
            if not both.seen_from(scope).own(*parts) and earlier.seen_from(scope).own(*parts):
                raise Refused("ON with a column from before a comma")
        tests.append(condition(on, both.seen_from(scope)))
    if scope.outer_uses > uses and word != "INNER":
        raise Refused(f"a column of an outer query in a {side or kind} join")
    sql = f"{left.sql} {word} JOIN {right.sql} ON {' AND '.join(tests) or 'true'}"
    return replace(left if filters else both, sql=sql)


def _using(
    name: str, left: FromClause, right: FromClause, both: FromClause, side: str, scope: SparkScope
) -> tuple[FromClause, str]:
    found = [[column for column in part.star if column.name == name] for part in (left, right)]
    if not name or any(len(columns) != 1 for columns in found):
        raise Refused(f"USING on the ambiguous name {name}")
    [ours], [theirs] = found
    merged = theirs.value if side == "RIGHT" else ours.value
    if side == "FULL":
        merged = call_function(scope.oracle, "coalesce", [ours.value, theirs.value])
    star = (replace(ours, value=merged) if column is ours else column for column in both.star if column is not theirs)
    return replace(both, star=tuple(star)), equal(scope.oracle, ours.value, theirs.value)
