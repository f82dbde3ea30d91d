"""One key of an ORDER BY, with the place of its NULLs spelled out."""

from sqlglot import exp

from headrace.sql.spark.casts import comparable
from headrace.sql.spark.oracle import Oracle
from headrace.sql.spark.parsing import only
from headrace.sql.spark.values import SortKey, Value


def sort_key(oracle: Oracle, node: exp.Expr, key: Value) -> SortKey:
    only(node, "this", "desc", "nulls_first")
    sql = comparable(oracle, key, "ORDER BY")
    return SortKey(sql, key.kind, bool(node.args.get("desc")), bool(node.args.get("nulls_first")))
