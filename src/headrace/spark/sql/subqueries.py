"""Subqueries inside expressions."""

from sqlglot import exp

from headrace.spark.sql.casts import comparable
from headrace.spark.sql.comparisons import common_kind, member
from headrace.spark.sql.parsing import only
from headrace.spark.sql.refusal import Refused
from headrace.spark.sql.scope import Correlation, SparkScope
from headrace.spark.sql.values import SparkQuery, Value


def _relation(node: exp.Expr, scope: SparkScope) -> SparkQuery:
    return scope.translation.query(node, scope.inside(Correlation(scope)))


def exists(node: exp.Expr, scope: SparkScope) -> Value:
    return Value("BOOLEAN", f"(EXISTS ({_relation(node, scope).sql}))")


def scalar(node: exp.Expr, scope: SparkScope) -> Value:
    relation = _relation(node, scope)
    return Value(relation.columns[0][1], f"({relation.sql})")


def membership(tested: Value, node: exp.In, scope: SparkScope) -> str:
    """Translate IN over a subquery. Spark tells where it or its negation is true, but not NULL from false."""
    only(node, "this", "query")
    relation, name = _relation(node.args["query"], scope), scope.translation.fresh()
    if len(relation.columns) > 1:
        raise Refused("IN over several columns")
    sides = [tested, Value(relation.columns[0][1], name)]
    kind = common_kind(scope.oracle, sides)
    left, right = (member(comparable(scope.oracle, side, "IN", kind), kind) for side in sides)
    return f"({left} IN (SELECT {right} FROM ({relation.sql}) AS {scope.translation.fresh('t')}({name})))"


def three_valued(test: str) -> Value:
    return Value("BOOLEAN", f"CASE WHEN {test} THEN true WHEN NOT {test} THEN false END")
