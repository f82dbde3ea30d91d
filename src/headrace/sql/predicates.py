"""Reads a boolean expression as AND and OR over simple tests. Constants stay SQL until a column's type is known."""

from collections.abc import Callable
from typing import TypeAlias

from headrace.classes import dataclass
from headrace.sql.column_refs import ColumnRef, Origin, Subject
from headrace.sql.expression import Expression, Name
from headrace.sql.logic import Tree, all_of, any_of, factored_or
from headrace.sql.nodes import Node, cast_type, literal, plain_call
from headrace.sql.quoting import fold


@dataclass(frozen=True)
class Test(Tree["Atom"]):
    """A test of one column against constants.

    `operator` is a comparison, in, between, like, starts_with, ends_with, contains, null, true or same (NOT DISTINCT).
    """

    subject: Subject
    operator: str
    constants: tuple[str, ...] = ()
    negated: bool = False


@dataclass(frozen=True)
class Pair(Tree["Atom"]):
    """A comparison of two columns."""

    left: ColumnRef
    operator: str
    right: ColumnRef


@dataclass(frozen=True)
class DynamicFilter(Tree["Atom"]):
    """A test that a column's value is among those of a source's output, which a join implies."""

    ref: ColumnRef
    keys: Origin


@dataclass(frozen=True)
class Opaque(Tree["Atom"]):
    """A test that the planner cannot push down, and why."""

    reason: str


Atom: TypeAlias = Test | Pair | DynamicFilter | Opaque
Predicate: TypeAlias = Tree[Atom]
Resolve: TypeAlias = Callable[[Name], ColumnRef | None]

_COMPARISONS = {
    "COMPARE_EQUAL": "=",
    "COMPARE_NOTEQUAL": "<>",
    "COMPARE_LESSTHAN": "<",
    "COMPARE_LESSTHANOREQUALTO": "<=",
    "COMPARE_GREATERTHAN": ">",
    "COMPARE_GREATERTHANOREQUALTO": ">=",
}
_MIRRORED = {"=": "=", "<>": "<>", "<": ">", "<=": ">=", ">": "<", ">=": "<="}
_OPPOSITE = {"=": "<>", "<>": "=", "<": ">=", "<=": ">", ">": "<=", ">=": "<"}
_TEXT_TESTS = {"starts_with": "starts_with", "prefix": "starts_with", "ends_with": "ends_with"}
_TEXT_TESTS |= {"suffix": "ends_with", "contains": "contains", "~~": "like", "!~~": "like"}
_UNITS = ("year", "quarter", "month", "week", "day")


def refs_of(atom: Atom) -> tuple[ColumnRef, ...]:
    match atom:
        case Test():
            return (atom.subject.ref,)
        case Pair():
            return (atom.left, atom.right)
        case DynamicFilter():
            return (atom.ref,)
    return ()


def read_predicate(expression: Expression, resolve: Resolve, negated: bool = False) -> Predicate:
    node = expression.node
    while node["type"] == "OPERATOR_NOT":
        node, negated = node["children"][0], not negated
    if node["class"] == "CONJUNCTION":
        parts = [read_predicate(expression.part(part), resolve, negated) for part in node["children"]]
        return all_of(parts) if (node["type"] == "CONJUNCTION_AND") != negated else factored_or(parts)
    leaf = expression.part(node)
    return _read_test(leaf, resolve, negated) or Opaque(_why_opaque(leaf))


def read_subject(expression: Expression, resolve: Resolve) -> Subject | None:
    inner, period = _period(expression.node)
    name = expression.part(inner).name
    ref = resolve(name) if name else None
    return Subject.of(ref, period) if ref else None


def _period(node: Node) -> tuple[Node, str | None]:
    if cast_type(node) == "date":
        return node["child"], "date"
    call, arguments = plain_call(node)
    if call == "year" and len(arguments) == 1:
        return arguments[0], "year"
    unit = fold(literal(arguments[0], "STRING") or "") if len(arguments) == 2 else None
    if call in ("date_part", "datepart") and unit == "year":
        return arguments[1], "year"
    if call in ("date_trunc", "datetrunc") and unit in _UNITS:
        return arguments[1], f"start of {unit}"
    return node, None


def _read_test(leaf: Expression, resolve: Resolve, negated: bool) -> Predicate | None:
    node, kind = leaf.node, leaf.node["type"]

    def test(target: Node, operator: str, *constants: Node, negated: bool = negated) -> Test | None:
        subject = read_subject(leaf.part(target), resolve)
        values = [leaf.part(constant) for constant in constants]
        if subject is None or not all(value.is_constant for value in values):
            return None
        return Test(subject, operator, tuple(value.text for value in values), negated)

    if kind in _COMPARISONS:
        operator = _OPPOSITE[_COMPARISONS[kind]] if negated else _COMPARISONS[kind]
        left, right = node["left"], node["right"]
        if found := test(left, operator, right, negated=False) or test(right, _MIRRORED[operator], left, negated=False):
            return found
        first, second = (resolve(name) if (name := leaf.part(side).name) else None for side in (left, right))
        return Pair(first, operator, second) if first and second else None
    if kind == "COMPARE_IN":
        return test(node["children"][0], "in", *node["children"][1:])
    if kind == "COMPARE_BETWEEN":
        return test(node["input"], "between", node["lower"], node["upper"])
    if kind in ("OPERATOR_IS_NULL", "OPERATOR_IS_NOT_NULL"):
        return test(node["children"][0], "null", negated=negated != (kind == "OPERATOR_IS_NOT_NULL"))
    if kind in ("COMPARE_NOT_DISTINCT_FROM", "COMPARE_DISTINCT_FROM"):
        negated = negated != (kind == "COMPARE_DISTINCT_FROM")
        truth = literal(node["right"], "BOOLEAN")
        if truth is None or cast_type(node["left"]) != "boolean":
            return test(node["left"], "same", node["right"], negated=negated)
        # This is how the parser spells `x IS TRUE` and its kin.
        holds = test(node["left"]["child"], "true", negated=(truth == "true") == negated)
        is_null = test(node["left"]["child"], "null", negated=False)
        return any_of([holds, is_null]) if negated and holds and is_null else holds
    call, arguments = plain_call(node)
    if call in _TEXT_TESTS and len(arguments) == 2:
        return test(arguments[0], _TEXT_TESTS[call], arguments[1], negated=negated != (call == "!~~"))
    return test(node, "true") if kind == "COLUMN_REF" else None


def _why_opaque(leaf: Expression) -> str:
    if leaf.is_volatile:
        return "it is volatile: each evaluation may give another answer"
    if leaf.subqueries:
        return "it depends on a subquery"
    if leaf.has_aggregate or leaf.windows:
        return "it tests a value computed from many rows"
    if not leaf.names:
        return "it names no column"
    return (
        "a storage may compute this expression differently from DuckDB, or fail on it; a plain column compared with "
        "constants can be pushed, and a database also takes native_filter"
    )
