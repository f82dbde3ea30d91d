"""Window functions and their frames."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from sqlglot import exp

from headrace.spark.sql.aggregates import Aggregate, aggregate
from headrace.spark.sql.casts import comparable, convert
from headrace.spark.sql.comparisons import sort_key
from headrace.spark.sql.datetimes import span
from headrace.spark.sql.kinds import DATETIMES, SIGNED
from headrace.spark.sql.parsing import only
from headrace.spark.sql.refusal import Refused
from headrace.spark.sql.scope import SparkScope
from headrace.spark.sql.values import SparkSortKey, Value
from headrace.sql.quoting import fold
from headrace.sql.vocabulary import ORDER_DEPENDENT

Translate = Callable[[exp.Expr], Value]

_RANKS = ("row_number", "rank", "dense_rank", "percent_rank", "cume_dist", "ntile")
_NEIGHBOURS = ("lag", "lead")
RULES = (*_RANKS, *_NEIGHBOURS, "first_value", "last_value", "nth_value")


def windowed(call: Aggregate, skips_nulls: bool, node: exp.Expr, scope: SparkScope, value: Translate) -> str:
    parts, oracle = _definition(node, scope), scope.oracle
    keys = [comparable(oracle, value(key), "PARTITION BY") for key in parts.get("partition_by", ())]
    order = [sort_key(oracle, key, value(key.this)) for key in parts["order"].expressions] if "order" in parts else []
    frame = ""
    if "spec" in parts and call.name not in (*_RANKS, *_NEIGHBOURS):
        frame, order = _frame(parts["spec"], order, scope, value)
    if not order and (frame or call.name in ORDER_DEPENDENT):
        scope.require_unsorted("a window")
    # Spark wants an order for most of these. Under a constant all rows are peers, as they are under none.
    ordering = ", ".join(map(str, order)) or ("true" if frame or call.name in RULES else "")
    clauses = [f"PARTITION BY {', '.join(keys)}" if keys else "", f"ORDER BY {ordering}" if ordering else "", frame]
    over = f" OVER ({' '.join(filter(None, clauses))})"
    if call.name not in RULES:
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


def _frame(
    spec: exp.Expr, order: list[SparkSortKey], scope: SparkScope, value: Translate
) -> tuple[str, list[SparkSortKey]]:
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


def _distance(size: Value, unit: str, order: list[SparkSortKey], scope: SparkScope) -> tuple[int, list[SparkSortKey]]:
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
