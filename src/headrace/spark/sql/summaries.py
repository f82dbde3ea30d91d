"""Reads a call of an aggregate or a window function, and leaves its work to the step below."""

from collections.abc import Callable
from dataclasses import replace

from sqlglot import exp

from headrace.spark.sql import aggregates, windows
from headrace.spark.sql.casts import cast, comparable
from headrace.spark.sql.comparisons import sort_key
from headrace.spark.sql.parsing import bare_name, described, is_call, only, own_nodes
from headrace.spark.sql.refusal import Refused
from headrace.spark.sql.scope import SparkScope
from headrace.spark.sql.values import Value
from headrace.sql.quoting import fold
from headrace.sql.vocabulary import AGGREGATES, ORDER_DEPENDENT

Translate = Callable[[exp.Expr, SparkScope], Value]


def is_summary(node: exp.Expr) -> bool:
    is_aggregate = isinstance(node, exp.Anonymous) and fold(node.name) in AGGREGATES
    return is_aggregate or isinstance(node, exp.Window | exp.Filter)


def _is_aggregate(node: exp.Expr) -> bool:
    call = node.parent if isinstance(node.parent, exp.Filter) else node
    is_windowed = isinstance(call.parent, exp.Window) and call.arg_key == "this"
    return isinstance(node, exp.Anonymous) and is_summary(node) and not is_windowed


def has_aggregate(node: exp.Expr) -> bool:
    return any(map(_is_aggregate, own_nodes(node)))


def summarises(node: exp.Expr, scope: SparkScope) -> bool:
    """Whether it holds an aggregate or a window, itself or through an alias."""
    for part in own_nodes(node):
        name = bare_name(part)
        if name in scope.aliases and (scope.aliases_first or not scope.own("", name or "")):
            others = {key: other for key, other in scope.aliases.items() if key != name}
            if summarises(scope.aliases[name or ""], replace(scope, aliases=others, aliases_first=False)):
                return True
        if is_summary(part):
            return True
    return False


def summary(node: exp.Expr, scope: SparkScope, value: Translate) -> Value:
    uses, window = scope.outer_uses, node if isinstance(node, exp.Window) else None
    node = node.this if window else node
    if is_call(node, "grouping", "grouping_id"):
        return _grouping(node, scope, value)
    layer = scope.windows if window else scope.groups.aggregates if scope.groups else None
    if layer is None:
        raise Refused(f"{described(node)} in this clause")
    below = replace(scope, windows=None) if window else replace(scope, groups=None, aliases_first=False)
    call, skips_nulls = _read(node, below, value)
    if window:
        sql = windows.windowed(call, skips_nulls, window, below, lambda part: value(part, below))
    else:
        if call.name in ORDER_DEPENDENT and not call.order and not call.name.startswith(("arg", "max_", "min_")):
            scope.require_unsorted(call.title)
        call.require(not skips_nulls)
        sql = aggregates.aggregate(call)
    if scope.outer_uses > uses:
        raise Refused(f"{call.title} over a column of an outer query")
    return layer.add(scope.translation, sql, call.kind)


def _read(node: exp.Expr, scope: SparkScope, value: Translate) -> tuple[aggregates.Aggregate, bool]:
    oracle, condition, order, is_distinct, skips_nulls = scope.oracle, "", [], False, False
    if isinstance(node, exp.Filter):
        node, condition = node.this, cast(oracle, value(node.expression.this, scope), "BOOLEAN")
    name = fold(node.name)
    if not isinstance(node, exp.Anonymous) or not (name in aggregates.RULES or name in windows.RULES):
        raise Refused(described(node))
    parts = list(node.expressions)
    while parts and isinstance(last := parts[-1], exp.Order | exp.Distinct | exp.IgnoreNulls | exp.RespectNulls):
        only(last, "this", "expressions")
        parts[-1:] = last.expressions if isinstance(last, exp.Distinct) else filter(None, [last.this])
        is_distinct |= isinstance(last, exp.Distinct)
        skips_nulls |= isinstance(last, exp.IgnoreNulls)
        if isinstance(last, exp.Order):
            order = [sort_key(oracle, key, value(key.this, scope)) for key in last.expressions]
    args = [value(part, scope) for part in parts if not (isinstance(part, exp.Star) and name == "count")]
    spelled = f"{name}({', '.join(arg.stand_in for arg in args)}){' OVER ()' if name in windows.RULES else ''}"
    kind = oracle.kind(spelled, described(node))
    return aggregates.Aggregate(oracle, name, args, kind, is_distinct, order, condition), skips_nulls


def _grouping(node: exp.Expr, scope: SparkScope, value: Translate) -> Value:
    bits = "0L"
    for part in node.expressions:
        key = comparable(scope.oracle, value(part, scope), "GROUP BY")
        if not scope.groups or key not in scope.groups.keys.names.values():
            raise Refused("the function grouping on what is not a key")
        bits = f"({bits} * 2 + {scope.groups.flags.add(scope.translation, key, 'BIGINT').sql})"
    return Value("BIGINT", bits)
