"""Reads a call of an aggregate or a window function, with its frame, and leaves its work to the step below."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from sqlglot import exp

from headrace.spark.sql.aggregates import RULES, Aggregate, aggregate
from headrace.spark.sql.casts import cast, comparable, convert, sort_key
from headrace.spark.sql.datetimes import span
from headrace.spark.sql.parsing import bare_name, described, is_call, only, own_nodes
from headrace.spark.sql.scope import SparkScope
from headrace.spark.sql.values import DATETIMES, SIGNED, Refused, SparkSortKey, Value
from headrace.sql.quoting import fold
from headrace.sql.vocabulary import AGGREGATES, ORDER_DEPENDENT

Translate = Callable[[exp.Expr, SparkScope], Value]
_Order = list[SparkSortKey]
_TranslateHere = Callable[[exp.Expr], Value]

_RANKS = ("row_number", "rank", "dense_rank", "percent_rank", "cume_dist", "ntile")
_NEIGHBOURS = ("lag", "lead")
_WINDOW_FUNCTIONS = (*_RANKS, *_NEIGHBOURS, "first_value", "last_value", "nth_value")


def is_summary(node: exp.Expr) -> bool:
    is_aggregate = isinstance(node, exp.Anonymous) and fold(node.name) in AGGREGATES
    return is_aggregate or isinstance(node, exp.Window | exp.Filter)


def has_aggregate(root: exp.Expr) -> bool:
    for node in own_nodes(root):
        call = node.parent if isinstance(node.parent, exp.Filter) else node
        is_windowed = isinstance(call.parent, exp.Window) and call.arg_key == "this"
        if isinstance(node, exp.Anonymous) and is_summary(node) and not is_windowed:
            return True
    return False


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
        sql = _windowed(call, skips_nulls, window, below, lambda part: value(part, below))
    else:
        if call.name in ORDER_DEPENDENT and not call.order and not call.name.startswith(("arg", "max_", "min_")):
            scope.require_unsorted(call.title)
        call.require(not skips_nulls)
        sql = aggregate(call)
    if scope.outer_uses > uses:
        raise Refused(f"{call.title} over a column of an outer query")
    return layer.add(scope.translation, sql, call.kind)


def _read(node: exp.Expr, scope: SparkScope, value: Translate) -> tuple[Aggregate, bool]:
    oracle, condition, order, is_distinct, skips_nulls = scope.oracle, "", [], False, False
    if isinstance(node, exp.Filter):
        node, condition = node.this, cast(oracle, value(node.expression.this, scope), "BOOLEAN")
    name = fold(node.name)
    if not isinstance(node, exp.Anonymous) or not (name in RULES or name in _WINDOW_FUNCTIONS):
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
    spelled = f"{name}({', '.join(arg.stand_in for arg in args)}){' OVER ()' if name in _WINDOW_FUNCTIONS else ''}"
    kind = oracle.kind(spelled, described(node))
    return Aggregate(oracle, name, args, kind, is_distinct, order, condition), skips_nulls


def _grouping(node: exp.Expr, scope: SparkScope, value: Translate) -> Value:
    bits = "0L"
    for part in node.expressions:
        key = comparable(scope.oracle, value(part, scope), "GROUP BY")
        if not scope.groups or key not in scope.groups.keys.names.values():
            raise Refused("the function grouping on what is not a key")
        bits = f"({bits} * 2 + {scope.groups.flags.add(scope.translation, key, 'BIGINT').sql})"
    return Value("BIGINT", bits)


def _windowed(call: Aggregate, skips_nulls: bool, node: exp.Expr, scope: SparkScope, value: _TranslateHere) -> str:
    parts, oracle = _definition(node, scope), scope.oracle
    keys = [comparable(oracle, value(key), "PARTITION BY") for key in parts.get("partition_by", ())]
    order = [sort_key(oracle, key, value(key.this)) for key in parts["order"].expressions] if "order" in parts else []
    frame = ""
    if "spec" in parts and call.name not in (*_RANKS, *_NEIGHBOURS):
        frame, order = _frame(parts["spec"], order, scope, value)
    if not order and (frame or call.name in ORDER_DEPENDENT):
        scope.require_unsorted("a window")
    # Spark wants an order for most of these. Under a constant all rows are peers, as they are under none.
    ordering = ", ".join(map(str, order)) or ("true" if frame or call.name in _WINDOW_FUNCTIONS else "")
    clauses = [f"PARTITION BY {', '.join(keys)}" if keys else "", f"ORDER BY {ordering}" if ordering else "", frame]
    over = f" OVER ({' '.join(filter(None, clauses))})"
    if call.name not in _WINDOW_FUNCTIONS:
        call.require(not skips_nulls)
        return aggregate(replace(call, over=over))
    if call.condition or call.is_distinct or call.order:
        raise Refused(f"{call.title} with its own FILTER, DISTINCT or ORDER BY")
    counts = [call.whole(i) for i in range(len(call.args)) if i == (0 if call.name == "ntile" else 1)]
    call.require(all(call.name in _NEIGHBOURS or count > 0 for count in counts))
    call.require(all(abs(count) < 2**31 and (count > 0 or not skips_nulls) for count in counts))
    if call.name in _RANKS:
        return f"CAST({call.name}({', '.join(map(str, counts))}){over} AS {call.kind})"
    args = [call.arg(0, call.kind), *map(str, counts)]
    if len(call.args) > 2:
        args.append(call.arg(2, call.kind))
        if not call.args[2].constant:
            raise Refused(f"{call.title} with a default that is not a constant")
    return f"{call.name}({', '.join(args)}){' IGNORE NULLS' if skips_nulls else ''}{over}"


def _definition(node: exp.Expr, scope: SparkScope) -> dict[str, Any]:
    only(node, "this", "partition_by", "order", "spec", "alias", "over")
    base = _definition(scope.named_windows[fold(node.alias)], scope) if node.alias else {}
    return base | {key: node.args[key] for key in ("partition_by", "order", "spec") if node.args.get(key)}


def _frame(spec: exp.Expr, order: _Order, scope: SparkScope, value: _TranslateHere) -> tuple[str, _Order]:
    only(spec, "kind", "start", "start_side", "end", "end_side")
    unit, edges, places = spec.text("kind").upper(), [], []
    if unit not in ("ROWS", "RANGE"):
        raise Refused(f"a frame of {unit}")
    measured = order
    for name in ("start", "end"):
        edge, side = spec.args.get(name) or "CURRENT ROW", spec.text(f"{name}_side").upper()
        if isinstance(edge, str):
            edges.append(f"{edge} {side}".strip())
            places.append(2**64 if side else 0)
        else:
            size, measured = _distance(value(edge), unit, order, scope)
            edges.append(f"{size} {side}")
            places.append(size)
        places[-1] *= -1 if side == "PRECEDING" else 1
    if places[0] > places[1]:
        raise Refused("a frame that ends before it starts")
    return f"{unit} BETWEEN {edges[0]} AND {edges[1]}", measured


def _distance(size: Value, unit: str, order: _Order, scope: SparkScope) -> tuple[int, _Order]:
    """The size of a frame's edge, and the order in which it is measured."""
    if unit == "ROWS":
        return min(scope.oracle.whole(size, "a frame"), 2**30), order
    [key] = order
    if key.kind in SIGNED:
        return scope.oracle.whole(size, "a frame"), [replace(key, sql=convert(key.sql, key.kind, "BIGINT"))]
    if key.kind in DATETIMES and size.kind == "INTERVAL":
        months, micros = span(scope.oracle, size)
        if not months:
            return micros, [replace(key, sql=f"unix_micros(CAST({key.sql} AS TIMESTAMP_LTZ))")]
    raise Refused(f"a RANGE frame of this size on {key.kind}")
