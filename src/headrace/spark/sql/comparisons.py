"""Comparing and sorting, in the one type in which DuckDB compares several values."""

from collections.abc import Sequence

from sqlglot import exp

from headrace.spark.sql.casts import comparable
from headrace.spark.sql.kinds import FLOATS, NULL, TEXT, digits, exact_digits
from headrace.spark.sql.oracle import Oracle
from headrace.spark.sql.parsing import only
from headrace.spark.sql.values import SparkSortKey, Value


def common_kind(oracle: Oracle, values: Sequence[Value]) -> str:
    """Return the type in which DuckDB compares `values`. Text takes the type of the others."""
    others = [value for value in values if value.kind not in (TEXT, NULL)]
    kinds = list(dict.fromkeys(value.kind for value in others))
    if len(kinds) < 2:
        return kinds[0] if kinds else TEXT
    sizes = [size for kind in kinds if (size := exact_digits(kind))]
    if len(sizes) == len(kinds) and any(map(digits, kinds)):
        # A list gives up scale to fit 38 digits. A comparison never does.
        scale = max(size[1] for size in sizes)
        return f"DECIMAL({min(38, max(size[0] - size[1] for size in sizes) + scale)},{scale})"
    listed = ", ".join(dict.fromkeys(value.stand_in for value in others))
    return oracle.kind(f"[{listed}]", f"a comparison of {' and '.join(kinds)}").removesuffix("[]")


def aligned(oracle: Oracle, values: Sequence[Value]) -> list[str]:
    kind = common_kind(oracle, values)
    return [comparable(oracle, value, "a comparison", kind) for value in values]


def member(sql: str, kind: str) -> str:
    """Turn -0.0 into 0.0 by adding zero, for IN and DISTINCT, where Spark may tell them apart."""
    return f"({sql} + CAST(0 AS {kind}))" if kind in FLOATS else sql


def equal(oracle: Oracle, left: Value, right: Value) -> str:
    return "({} = {})".format(*aligned(oracle, [left, right]))


def sort_key(oracle: Oracle, node: exp.Expr, key: Value) -> SparkSortKey:
    only(node, "this", "desc", "nulls_first")
    sql = comparable(oracle, key, "ORDER BY")
    return SparkSortKey(sql, key.kind, bool(node.args.get("desc")), bool(node.args.get("nulls_first")))
