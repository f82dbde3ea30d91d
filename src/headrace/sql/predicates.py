"""Reads a boolean expression as AND and OR over simple tests. Constants stay SQL until a column's type is known."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

from sqlglot import exp

from headrace.sql.expression import Expression, Name, call_name
from headrace.sql.logic import Tree, all_of, any_of, factored_or
from headrace.sql.quoting import fold
from headrace.sql.slots import Origin, Slot, Subject
from headrace.sql.syntax import operands, unwrap


@dataclass(frozen=True)
class Test(Tree["Atom"]):
    """`operator` is a comparison, or one of: in, between, like, starts_with, ends_with, contains, null, true, same.

    `same` is IS NOT DISTINCT FROM.
    """

    subject: Subject
    operator: str
    constants: tuple[str, ...] = ()
    negated: bool = False


@dataclass(frozen=True)
class Pair(Tree["Atom"]):
    left: Slot
    operator: str
    right: Slot


@dataclass(frozen=True)
class AmongKeys(Tree["Atom"]):
    """The slot's value is one that a source joint returns in some row: all that a join tells before it runs."""

    slot: Slot
    keys: Origin


@dataclass(frozen=True)
class Opaque(Tree["Atom"]):
    reason: str


Atom: TypeAlias = Test | Pair | AmongKeys | Opaque
Predicate: TypeAlias = Tree[Atom]
Resolve: TypeAlias = Callable[[Name], Slot | None]

_COMPARISONS: dict[type[exp.Expr], str] = {
    exp.EQ: "=",
    exp.NEQ: "<>",
    exp.LT: "<",
    exp.LTE: "<=",
    exp.GT: ">",
    exp.GTE: ">=",
}
_MIRRORED = {"=": "=", "<>": "<>", "<": ">", "<=": ">=", ">": "<", ">=": "<="}
_OPPOSITE = {"=": "<>", "<>": "=", "<": ">=", "<=": ">", ">": "<=", ">=": "<"}
_TEXT_TESTS = {"starts_with": "starts_with", "prefix": "starts_with", "ends_with": "ends_with"}
_TEXT_TESTS |= {"suffix": "ends_with", "contains": "contains"}
_UNITS = ("year", "quarter", "month", "week", "day")


def slots_of(atom: Atom) -> tuple[Slot, ...]:
    match atom:
        case Test():
            return (atom.subject.slot,)
        case Pair():
            return (atom.left, atom.right)
        case AmongKeys():
            return (atom.slot,)
        case Opaque():
            return ()


def read_predicate(expression: Expression, resolve: Resolve, negated: bool = False) -> Predicate:
    node = unwrap(expression.node)
    while isinstance(node, exp.Not):
        node, negated = unwrap(node.this), not negated
    if isinstance(node, exp.And | exp.Or):
        parts = [read_predicate(expression.part(part), resolve, negated) for part in operands(node, type(node))]
        return all_of(parts) if isinstance(node, exp.And) != negated else factored_or(parts)
    leaf = expression.part(node)
    return _read_test(leaf, resolve, negated != bool(node.args.get("negate"))) or Opaque(_why_opaque(leaf))


def read_subject(expression: Expression, resolve: Resolve) -> Subject | None:
    inner, period = _period(unwrap(expression.node))
    name = expression.part(inner).name
    slot = resolve(name) if name else None
    return Subject.of(slot, period) if slot else None


def _period(node: exp.Expr) -> tuple[exp.Expr, str | None]:
    call, arguments = call_name(node), node.expressions
    if type(node) is exp.Cast and node.to.is_type("date"):
        return node.this, "date"
    if isinstance(node, exp.Extract) and _word(node.this) == "year":
        return node.expression, "year"
    if call in ("year", "date") and len(arguments) == 1:
        return arguments[0], call
    if call in ("date_part", "datepart") and len(arguments) == 2 and _text(arguments[0]) == "year":
        return arguments[1], "year"
    if call in ("date_trunc", "datetrunc") and len(arguments) == 2 and _text(arguments[0]) in _UNITS:
        return arguments[1], f"start of {_text(arguments[0])}"
    return node, None


def _text(node: exp.Expr) -> str | None:
    return fold(node.name) if node.is_string else None


def _word(node: exp.Expr) -> str | None:
    return fold(node.name) if isinstance(node, exp.Var) else _text(node)


def _read_test(leaf: Expression, resolve: Resolve, negated: bool) -> Predicate | None:
    node = leaf.node

    def test(target: exp.Expr, operator: str, *constants: exp.Expr, negated: bool = negated) -> Test | None:
        subject = read_subject(leaf.part(target), resolve)
        values = [leaf.part(constant) for constant in constants]
        if subject is None or not all(value.is_constant for value in values):
            return None
        return Test(subject, operator, tuple(value.text for value in values), negated)

    if type(node) in _COMPARISONS:
        operator = _COMPARISONS[type(node)]
        operator = _OPPOSITE[operator] if negated else operator
        return (
            test(node.this, operator, node.expression, negated=False)
            or test(node.expression, _MIRRORED[operator], node.this, negated=False)
            or _pair(leaf.part(node.this), operator, leaf.part(node.expression), resolve)
        )
    if isinstance(node, exp.In) and node.expressions:
        return test(node.this, "in", *node.expressions)
    if isinstance(node, exp.Between) and not node.args.get("symmetric"):
        return test(node.this, "between", node.args["low"], node.args["high"])
    if type(node) is exp.Like:
        return test(node.this, "like", node.expression)
    if isinstance(node, exp.NullSafeEQ | exp.NullSafeNEQ):
        return test(node.this, "same", node.expression, negated=negated != isinstance(node, exp.NullSafeNEQ))
    if isinstance(node, exp.Is) and isinstance(node.expression, exp.Null):
        return test(node.this, "null")
    if isinstance(node, exp.Is) and isinstance(node.expression, exp.Boolean):
        holds = test(node.this, "true", negated=node.expression.this == negated)
        is_null = test(node.this, "null", negated=False)
        return any_of([holds, is_null]) if negated and holds and is_null else holds
    if (call := call_name(node)) in _TEXT_TESTS and len(node.expressions) == 2:
        return test(node.expressions[0], _TEXT_TESTS[call], node.expressions[1])
    return test(node, "true") if isinstance(node, exp.Column) else None


def _pair(left: Expression, operator: str, right: Expression, resolve: Resolve) -> Pair | None:
    first, second = (resolve(side.name) if side.name else None for side in (left, right))
    return Pair(first, operator, second) if first and second else None


def _why_opaque(leaf: Expression) -> str:
    if leaf.is_volatile:
        return "it is volatile: each evaluation may give another answer"
    if leaf.subqueries:
        return "it depends on a subquery"
    if leaf.has_aggregate or leaf.has_window:
        return "it tests a value computed from many rows"
    if not leaf.names:
        return "it names no column"
    return (
        "a storage may compute this expression differently from DuckDB, or fail on it; a plain column compared with "
        "constants can be pushed, and a database also takes native_filter"
    )
