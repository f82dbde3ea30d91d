"""One key of an ORDER BY, with the place of its NULLs spelled out."""

from sqlglot import exp

from headrace.spark.sql.casts import comparable
from headrace.spark.sql.oracle import Oracle
from headrace.spark.sql.parsing import only
from headrace.spark.sql.values import SortKey, Value


def sort_key(oracle: Oracle, node: exp.Expr, key: Value) -> SortKey:
    only(node, "this", "desc", "nulls_first")
    sql = comparable(oracle, key, "ORDER BY")
    return SortKey(sql, key.kind, bool(node.args.get("desc")), bool(node.args.get("nulls_first")))
