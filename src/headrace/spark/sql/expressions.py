"""Translates an expression, node by node."""

from collections.abc import Iterable
from dataclasses import replace

from sqlglot import exp

from headrace.spark.sql import summaries
from headrace.spark.sql.casts import cast, common_kind, comparable, member
from headrace.spark.sql.functions import call_function, operate
from headrace.spark.sql.parsing import Plus, described, is_query, only, operands, own_nodes, unwrap
from headrace.spark.sql.scope import Correlation, SparkScope
from headrace.spark.sql.values import NULL, TEXT, Refused, SparkQuery, Value
from headrace.sql.quoting import fold, quote_text
from headrace.sql.vocabulary import BARE_FUNCTIONS

MAX_LENGTH = 2_000_000
"""A translation may repeat its operand, so nesting multiplies its length."""

_UNARY: dict[type[exp.Expr], str] = {exp.Not: "NOT", exp.Neg: "-", Plus: "+"}
_BINARY: dict[type[exp.Expr], str] = {
    exp.Add: "+",
    exp.Sub: "-",
    exp.Mul: "*",
    exp.Div: "/",
    exp.IntDiv: "//",
    exp.Mod: "%",
    exp.Pow: "^",
    exp.DPipe: "||",
    exp.EQ: "=",
    exp.NEQ: "<>",
    exp.LT: "<",
    exp.LTE: "<=",
    exp.GT: ">",
    exp.GTE: ">=",
    exp.NullSafeEQ: "IS NOT DISTINCT FROM",
    exp.NullSafeNEQ: "IS DISTINCT FROM",
    exp.Like: "LIKE",
    exp.ILike: "ILIKE",
}


def value(node: exp.Expr, scope: SparkScope) -> Value:
    try:
        found = _key(node, scope) or _translate(unwrap(node), scope)
        if len(found.sql) > MAX_LENGTH:
            raise Refused("an expression that is nested this deeply")
    except Refused as refusal:
        refusal.lines_down = refusal.lines_down or node.meta.get("line", 1) - 1
        raise
    return found


def condition(node: exp.Expr, scope: SparkScope) -> str:
    """Translate a clause that keeps rows, where NULL counts as false."""
    parts = []
    for part in map(unwrap, operands(node, exp.And)):
        is_negated = isinstance(part, exp.Not)
        test = unwrap(part.this) if is_negated else part
        if isinstance(test, exp.In) and test.args.get("query"):
            sql = _membership(test, scope)
            parts.append(f"NOT {sql}" if is_negated else sql)
        else:
            parts.append(cast(scope.oracle, value(part, scope), "BOOLEAN"))
    return " AND ".join(parts)


def _key(node: exp.Expr, scope: SparkScope) -> Value | None:
    if not scope.groups or not scope.groups.keys.names or isinstance(unwrap(node), exp.Column):
        return None
    if summaries.summarises(node, scope) or any(map(is_query, own_nodes(node))):
        return None
    return scope.key(value(node, replace(scope, groups=None)))


def _translate(node: exp.Expr, scope: SparkScope) -> Value:
    if summaries.is_summary(node):
        return summaries.summary(node, scope, value)
    match node:
        case exp.Column():
            return _column(node, scope)
        case exp.Placeholder() if "column" in node.meta:
            return scope.grouped(node.meta["column"].value, node.meta["column"].name)
        case exp.PositionalColumn() if len(scope.star) == len(scope.columns):
            column = scope.star[int(node.name) - 1]
            return scope.grouped(column.value, column.name)
        case exp.Literal() | exp.Null() | exp.Boolean() | exp.Interval():
            return _constant(node, scope)
        case exp.Cast():
            return _cast(node, scope)
        case exp.Exists():
            return Value("BOOLEAN", f"(EXISTS ({_relation(node.this, scope).sql}))")
        case exp.In() if node.args.get("query"):
            is_in = _membership(node, scope)
            return Value("BOOLEAN", f"CASE WHEN {is_in} THEN true WHEN NOT {is_in} THEN false END")
        case exp.Subquery() | exp.Select():
            relation = _relation(node, scope)
            return Value(relation.columns[0][1], f"({relation.sql})")
        case exp.Anonymous():
            return _call(fold(node.name), node.expressions, scope)
        case exp.Extract():
            return _call("date_part", [exp.Literal.string(node.this.name), node.expression], scope)
        case exp.Substring():
            only(node, "this", "start", "length")
            return _call("substring", filter(None, map(node.args.get, ("this", "start", "length"))), scope)
        case exp.StrPosition():
            only(node, "this", "substr")
            return _call("strpos", [node.this, node.args["substr"]], scope)
    name, template, parts = _operation(node)
    result = operate(scope.oracle, name, template, [value(part, scope) for part in parts])
    test = node.this if isinstance(node, exp.Escape) else node
    return operate(scope.oracle, "NOT", "NOT {}", [result]) if test.args.get("negate") else result


def _call(name: str, args: Iterable[exp.Expr], scope: SparkScope) -> Value:
    return call_function(scope.oracle, name, [value(arg, scope) for arg in args])


def _column(node: exp.Column, scope: SparkScope) -> Value:
    if node.is_star or node.args.get("db"):
        raise Refused("a star inside an expression" if node.is_star else f"the field {node.name}")
    table, name = fold(node.table), fold(node.name)
    own, alias = scope.own(table, name), None if table else scope.aliases.get(name)
    if not table and name in BARE_FUNCTIONS and (not own or scope.aliases_first):
        raise Refused(f"{name}, which is both a function and a name")
    if own and not (alias and scope.groups and scope.aliases_first and not scope.key(own)):
        return scope.grouped(own, name)
    if alias is None:
        return scope.inherited(table, name)
    if not own and any(column.table == name for column in scope.columns):
        raise Refused(f"{name}, which is both a table and an alias")
    others = {key: other for key, other in scope.aliases.items() if key != name}
    return value(alias, replace(scope, aliases=others, aliases_first=False))


def _constant(node: exp.Expr, scope: SparkScope) -> Value:
    if node.is_string:
        return Value(TEXT, constant=quote_text(node.name), text=node.name)
    if isinstance(node, exp.Null):
        return Value(NULL, constant="NULL")
    if isinstance(node, exp.Boolean):
        return Value("BOOLEAN", constant=str(node.this))
    if isinstance(node, exp.Interval) and not isinstance(node.this, exp.Literal):
        count = value(node.this, scope)
        if not count.constant or not node.text("unit").isalpha():
            raise Refused("an interval that is not a constant")
        return scope.oracle.apply(f"INTERVAL ({{}}) {node.text('unit')}", [count], "this interval")
    # sqlglot respells numbers and intervals, which can change their type or their value.
    written = node.meta.get("written") or (node.name if isinstance(node, exp.Literal) else "")
    if written.isdecimal() and len(written) < 10:
        return Value("INTEGER", constant=written)
    return Value(scope.oracle.kind(written, f"the constant {written}"), constant=f"({written})")


def _cast(node: exp.Cast, scope: SparkScope) -> Value:
    only(node, "this", "to", "safe")
    word, operand = "TRY_CAST" if isinstance(node, exp.TryCast) else "CAST", value(node.this, scope)
    spelling = node.to.meta.get("written", "").replace("{", "{{").replace("}", "}}")
    result = scope.oracle.apply(f"{word}({{}} AS {spelling})", [operand], f"a cast to {spelling}")
    if result.constant:
        return result
    if word == "TRY_CAST" and result.kind not in (operand.kind, TEXT):
        raise Refused(f"TRY_CAST from {operand.kind} to {result.kind}")
    return Value(result.kind, cast(scope.oracle, operand, result.kind))


def _operation(node: exp.Expr) -> tuple[str, str, list[exp.Expr]]:
    """An operator's name, its spelling in DuckDB, and its operands."""
    if name := _BINARY.get(type(node)):
        return name, f"{{}} {name} {{}}", [node.this, node.expression]
    if name := _UNARY.get(type(node)):
        return name, f"{name} {{}}", [node.this]
    match node:
        case exp.And() | exp.Or():
            name, parts = node.key.upper(), operands(node, type(node))
            return name, f" {name} ".join(["{}"] * len(parts)), parts
        case exp.Is() if isinstance(node.expression, exp.Null | exp.Boolean):
            name = "IS NULL" if isinstance(node.expression, exp.Null) else f"IS {node.expression.this}".upper()
            return name, f"{{}} {name}", [node.this]
        case exp.Between():
            only(node, "this", "low", "high")
            return "BETWEEN", "{} BETWEEN {} AND {}", [node.this, node.args["low"], node.args["high"]]
        case exp.In():
            only(node, "this", "expressions")
            return "IN", f"{{}} IN ({', '.join(['{}'] * len(node.expressions))})", [node.this, *node.expressions]
        case exp.Escape() if isinstance(node.this, exp.Like | exp.ILike):
            name, template, parts = _operation(node.this)
            return name, template + " ESCAPE {}", [*parts, node.expression]
        case exp.Case():
            parts = []
            for branch in node.args["ifs"]:
                test = exp.EQ(this=node.this, expression=branch.this) if node.this else branch.this
                parts += [test, branch.args["true"]]
            template = "CASE" + " WHEN {} THEN {}" * len(node.args["ifs"]) + " ELSE {} END"
            return "CASE", template, [*parts, node.args.get("default") or exp.Null()]
    raise Refused(described(node))


def _relation(node: exp.Expr, scope: SparkScope) -> SparkQuery:
    return scope.translation.query(node, scope.inside(Correlation(scope)))


def _membership(node: exp.In, scope: SparkScope) -> str:
    """Translate IN over a subquery. Spark tells where it or its negation is true, but not NULL from false."""
    tested = value(node.this, scope)
    only(node, "this", "query")
    relation, name = _relation(node.args["query"], scope), scope.translation.fresh()
    if len(relation.columns) > 1:
        raise Refused("IN over several columns")
    sides = [tested, Value(relation.columns[0][1], name)]
    kind = common_kind(scope.oracle, sides)
    left, right = (member(comparable(scope.oracle, side, "IN", kind), kind) for side in sides)
    return f"({left} IN (SELECT {right} FROM ({relation.sql}) AS {scope.translation.fresh('t')}({name})))"
