"""The list of the scalar functions and operators that are translated."""

from collections.abc import Sequence

from headrace.spark.sql import datetimes, numbers, texts
from headrace.spark.sql.calls import Invocation, Rule
from headrace.spark.sql.casts import aligned, common_kind, equal, member, null, require_comparable
from headrace.spark.sql.values import DATETIMES, NULL, Oracle, Refused, Value
from headrace.sql.vocabulary import SET_RETURNING, VOLATILE


def _add_or_subtract(call: Invocation) -> str:
    return datetimes.arithmetic(call) if any(arg.kind in DATETIMES for arg in call.args) else numbers.arithmetic(call)


def _comparison(template: str) -> Rule:
    return lambda call: template.format(*aligned(call.oracle, call.args))


def _in(call: Invocation) -> str:
    kind = common_kind(call.oracle, call.args)
    tested, *members = (member(sql, kind) for sql in aligned(call.oracle, call.args))
    return f"({tested} IN ({', '.join(members)}))"


def _case(call: Invocation) -> str:
    pairs = range(0, len(call.args) - 1, 2)
    branches = (f"WHEN {call.arg(i, 'BOOLEAN')} THEN {call.arg(i + 1, call.kind)}" for i in pairs)
    return f"CASE {' '.join(branches)} ELSE {call.arg(-1, call.kind)} END"


def _extreme(call: Invocation) -> str:
    require_comparable(call.kind, call.title)
    return f"{call.name}({', '.join(call.each(call.kind))}, {null(call.kind)})"


_RULES: dict[str, Rule] = {
    **numbers.RULES,
    **texts.RULES,
    **datetimes.RULES,
    **{operator: _comparison(f"({{}} {operator} {{}})") for operator in ("=", "<>", "<", "<=", ">", ">=")},
    **dict.fromkeys(("+", "-"), _add_or_subtract),
    **dict.fromkeys(("AND", "OR"), lambda call: "(" + f" {call.name} ".join(call.each("BOOLEAN")) + ")"),
    **dict.fromkeys(("CASE", "if"), _case),
    **dict.fromkeys(("greatest", "least"), _extreme),
    **dict.fromkeys(("coalesce", "ifnull"), lambda call: f"coalesce({', '.join(call.each(call.kind))})"),
    "IS DISTINCT FROM": _comparison("(NOT ({} <=> {}))"),
    "IS NOT DISTINCT FROM": _comparison("({} <=> {})"),
    "BETWEEN": _comparison("({0} >= {1} AND {0} <= {2})"),
    "IN": _in,
    "NOT": lambda call: f"(NOT {call.arg(0, 'BOOLEAN')})",
    "IS NULL": lambda call: f"({call.arg(0)} IS NULL)",
    "IS TRUE": lambda call: f"({call.arg(0, 'BOOLEAN')} <=> true)",
    "IS FALSE": lambda call: f"({call.arg(0, 'BOOLEAN')} <=> false)",
    "nullif": lambda call: f"IF({equal(call.oracle, *call.args)}, NULL, {call.arg(0, call.kind)})",
}


def operate(oracle: Oracle, name: str, template: str, args: Sequence[Value]) -> Value:
    """Translate an operation, which `template` spells in DuckDB. Over constants, any with one answer will do."""
    title = Invocation(oracle, name, args, NULL).title
    if name in VOLATILE or name in SET_RETURNING or not (name in _RULES or all(arg.constant for arg in args)):
        raise Refused(title)
    result = oracle.apply(template, args, title)
    if result.constant:
        return result
    if result.kind == NULL:
        return Value(NULL, null(NULL))
    return Value(result.kind, _RULES[name](Invocation(oracle, name, args, result.kind)))


def call_function(oracle: Oracle, name: str, args: Sequence[Value]) -> Value:
    if not name.isidentifier():
        raise Refused(f"the function {name}")
    return operate(oracle, name, f"{name}({', '.join(['{}'] * len(args))})", args)
