"""One SELECT, as a stack of steps in DuckDB's order: rows, groups, windows, outputs, DISTINCT, ORDER BY, LIMIT."""

from dataclasses import replace

from sqlglot import exp

from headrace.spark.sql.casts import cast, comparable, require_comparable
from headrace.spark.sql.comparisons import sort_key
from headrace.spark.sql.expressions import condition, value
from headrace.spark.sql.grouping import Grouping
from headrace.spark.sql.joins import FromClause, source
from headrace.spark.sql.outputs import SelectItem, outputs
from headrace.spark.sql.parsing import bare_name, only, position, unwrap
from headrace.spark.sql.refusal import Refused
from headrace.spark.sql.scope import Layer, SparkScope
from headrace.spark.sql.summaries import has_aggregate
from headrace.spark.sql.values import SparkQuery, SparkSortKey, Value
from headrace.sql.quoting import fold

MODIFIERS = ("with_", "order", "limit", "offset")
_CLAUSES = ("expressions", "from_", "joins", "where", "group", "having", "windows", "qualify", "distinct")


def select(node: exp.Expr, scope: SparkScope) -> SparkQuery:
    only(node, *_CLAUSES, *MODIFIERS)
    first = node.args.get("from_")
    rows = source(first.this, node.args.get("joins") or [], scope) if first else FromClause("(SELECT 1)")
    scope = rows.seen_from(scope)
    return over(node, rows, outputs(node.expressions, scope), scope)


def over(node: exp.Expr, rows: FromClause, items: list[SelectItem], scope: SparkScope) -> SparkQuery:
    """Translate the clauses of `node` after FROM."""
    args, uses, windows = node.args, scope.outer_uses, Layer()
    named = {fold(window.name): window for window in args.get("windows") or ()}
    scope = replace(scope, aliases={item.name: item.node for item in items if item.is_alias}, named_windows=named)
    sql = f"FROM {rows.sql}" + _where(args.get("where"), scope)
    clauses = filter(None, map(args.get, ("order", "qualify", "distinct")))
    later = [*(item.node for item in items), *named.values(), *clauses]
    grouping = None
    if args.get("group") or args.get("having") or any(map(has_aggregate, later)):
        grouping = Grouping(args.get("group"), items, scope)
        scope = replace(scope, groups=grouping.groups)
    having = _where(args.get("having"), replace(scope, aliases_first=True))
    scope = replace(scope, windows=windows)
    values = _values(items, scope)
    qualify = _where(args.get("qualify"), scope)
    order = _order(args["order"], items, values, scope) if args.get("order") else []
    distinct = args.get("distinct")
    on = distinct and distinct.args.get("on")
    firsts = [_term(key, items, values, scope) for key in on.expressions] if on else []
    if grouping:
        sql = f"FROM ({grouping.step(sql)}){having}"
    if windows.names:
        sql = f"FROM (SELECT *, {', '.join(windows.items())} {sql})"
    if qualify and not windows.names:
        raise Refused("QUALIFY without a window")
    limit = _limit(node, scope)
    if scope.outer_uses > uses and (windows.names or firsts or args.get("offset") or (grouping and grouping.has_sets)):
        raise Refused("a correlated subquery with a window, DISTINCT ON, OFFSET or grouping sets")
    if not order and (limit or firsts):
        scope.require_unsorted("DISTINCT ON" if firsts else "LIMIT")
    sql = _finish(sql + qualify, values, order, firsts, bool(distinct), scope) + limit
    columns = tuple((item.name, found.kind) for item, found in zip(items, values, strict=True))
    return SparkQuery(sql, columns, bool(order) or (rows.is_sorted and not grouping))


def _where(clause: exp.Expr | None, scope: SparkScope) -> str:
    return f" WHERE {condition(clause.this, scope)}" if clause else ""


def _values(items: list[SelectItem], scope: SparkScope) -> list[Value]:
    """Translate the outputs. Each sees the aliases before it."""
    values = []
    aliases: dict[str, exp.Expr] = {}
    for item in items:
        values.append(value(item.node, replace(scope, aliases=dict(aliases))))
        if item.is_alias:
            aliases[item.name] = item.node
    return values


def _term(node: exp.Expr, items: list[SelectItem], values: list[Value], scope: SparkScope) -> Value:
    """A key of ORDER BY or DISTINCT ON. Only a bare name means an output before it means a column."""
    node = unwrap(node)
    if (index := position(node)) is not None:
        return values[index]
    matches = [(item, found) for item, found in zip(items, values, strict=True) if item.name == bare_name(node)]
    if aliased := [found for item, found in matches if item.is_alias]:
        return aliased[-1]
    if len({found for _, found in matches}) == 1:
        return matches[0][1]
    return value(node, scope)


def _order(clause: exp.Expr, items: list[SelectItem], values: list[Value], scope: SparkScope) -> list[SparkSortKey]:
    keys = []
    for key in clause.expressions:
        is_all = isinstance(key.this, exp.Var) and key.this.name.upper() == "ALL"
        terms = values if is_all else [_term(key.this, items, values, scope)]
        keys += [sort_key(scope.oracle, key, term) for term in terms]
    return keys


def _finish(
    rows: str, values: list[Value], order: list[SparkSortKey], firsts: list[Value], is_distinct: bool, scope: SparkScope
) -> str:
    listed = [cast(scope.oracle, found) for found in values]
    if not order and not is_distinct:
        return f"{select_list(listed)} {rows}"
    layer, translation = Layer(), scope.translation
    names = [layer.add(translation, sql, "").sql for sql in listed]
    if is_distinct and not firsts:
        for found in values:
            require_comparable(found.kind, "DISTINCT")
        if any(key.sql not in layer.names for key in order):
            raise Refused("DISTINCT with ORDER BY on what it does not select")
    keys = ", ".join(str(replace(key, sql=layer.add(translation, key.sql, key.kind).sql)) for key in order)
    parts = [layer.add(translation, comparable(scope.oracle, key, "DISTINCT ON"), key.kind).sql for key in firsts]
    rows = f"FROM (SELECT {'DISTINCT ' if is_distinct and not firsts else ''}{', '.join(layer.items())} {rows})"
    if firsts:
        rank = f"row_number() OVER (PARTITION BY {', '.join(parts)} ORDER BY {keys or 'true'})"
        rows = f"FROM (SELECT *, {rank} AS place {rows}) WHERE place = 1"
    return f"{select_list(names)} {rows}" + (f" ORDER BY {keys}" if keys else "")


def select_list(columns: list[str]) -> str:
    return "SELECT " + ", ".join(f"{sql} AS c{i}" for i, sql in enumerate(columns))


def _limit(node: exp.Expr, scope: SparkScope) -> str:
    counts = {}
    for word in ("LIMIT", "OFFSET"):
        if clause := node.args.get(word.lower()):
            if clause.args.get("limit_options"):
                raise Refused("FETCH or a LIMIT in percent")
            only(clause, "expression")
            counts[word] = scope.oracle.whole(value(clause.expression, scope), f"a count of {word}")
    if sum(counts.values()) >= 2**31:
        raise Refused(f"LIMIT and OFFSET past {2**31 - 1:,} rows")
    return "".join(f" {word} {count}" for word, count in counts.items())
