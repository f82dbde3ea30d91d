"""Join keys from an input that a subquery filters.

Law: a row of an input that fails a clause on that input alone reaches no result, and nor do its matches. So the input
can be filtered first, in a query of its own over the same stored rows, and the keys that are left filter its partners.
Not so if an outer join fills the input with NULLs, which may pass the clause; nor if the subquery could give another
answer the second time, or reads the very source that waits for the keys.

    before: d JOIN f USING (k) WHERE d.x = (SELECT max(x) FROM s)
    after:  d and s are read; then f, with k among (SELECT k FROM d WHERE d.x = (SELECT max(x) FROM s))
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

from headrace.contract.engine import Binder
from headrace.errors import Diagnostics
from headrace.plan.compile import Compiled, CompiledJoint, compile_sql
from headrace.spec.documents import Entries
from headrace.spec.model import SqlJoint, Text
from headrace.sql.column_refs import ColumnRef, Origin, closure
from headrace.sql.filtered_inputs import FilteredOrigin
from headrace.sql.nodes import call_name, walk
from headrace.sql.quoting import fold, quote_names
from headrace.sql.relations import Barrier, Join, Limit, OpaqueNode, PlanStep, QueryPlan, Sort, Where
from headrace.sql.syntax import Syntax
from headrace.sql.vocabulary import AGGREGATES, VOLATILE

_IN_ANY_ORDER = {"count", "count_star", "count_if", "countif", "min", "max", "bool_and", "bool_or"}
"""The aggregates that give one answer in whatever order the rows arrive. So do `_SUMS`, of exact numbers."""
_SUMS = {"sum", "avg"}
_EXACT_CALLS = {"+", "-", "*", "sum", *_IN_ANY_ORDER}
_UNSTEADY = VOLATILE | {"age"} | AGGREGATES - _IN_ANY_ORDER - _SUMS


def with_key_queries(compiled: Compiled, binder: Binder, origins: Iterable[Origin]) -> Compiled:
    """Add a joint for the query of each filtered origin, with just those columns, if its answer can be relied on."""
    queries: dict[str, dict[str, FilteredOrigin]] = {}
    for origin in origins:
        if isinstance(origin, FilteredOrigin):
            queries.setdefault(origin.source, {})[origin.column] = origin
    joints: dict[str, CompiledJoint] = {}
    for name, columns in queries.items():
        origin = next(iter(columns.values()))
        sql = Text(f"SELECT {quote_names(columns)} FROM ({origin.sql})", origin.place)
        declared = SqlJoint(name=name, place=origin.place, settings=Entries(origin.place), query=sql)
        upstream = [compiled.joints[other] for other in inputs_of(compiled, origin)]
        # What is wrong with the text is reported for the joint that it was cut from.
        with (problems := Diagnostics()).collect():
            syntax = Syntax(sql.sql)
            joint = compile_sql(declared, syntax, upstream, binder, problems)
            if _is_repeatable(joint, syntax):
                joints[name] = joint
    if not joints:
        return compiled
    edges = {**compiled.graph.upstream, **{name: joint.upstream for name, joint in joints.items()}}
    return replace(compiled, graph=replace(compiled.graph, upstream=edges), joints=compiled.joints | joints)


def inputs_of(compiled: Compiled, origin: Origin) -> list[str]:
    """Return the joints of the project from whose rows these keys are taken."""
    if isinstance(origin, FilteredOrigin):
        return [name for name in compiled.joints if fold(name) in origin.tables]
    return [origin.source]


def _is_repeatable(joint: CompiledJoint, syntax: Syntax) -> bool:
    """Whether the query surely gives the same rows each time that it runs on the same inputs."""
    calls = {call_name(node) for node in walk(syntax.tree)}
    if calls & _UNSTEADY or syntax.keywords() & {"current_time", "localtime"}:
        return False
    if any(_may_choose_rows(step, joint.query) for step in joint.query.steps()):
        return False
    has_float = any(token.kind == "number" and "e" in token.word for token in syntax.tokens)
    return not calls & _SUMS or (not has_float and _sums_are_exact(joint))


def _may_choose_rows(step: PlanStep, query: QueryPlan) -> bool:
    """Whether ties may decide what a step gives. They do not for `SELECT x ... ORDER BY x LIMIT n`."""
    match step:
        case Limit(Sort(_, order)):
            keys = {key.ref for key in order}
            return not any(r.step is step and keys.issuperset(ref for _, _, ref in r.columns) for r in query.relations)
        case Limit() | OpaqueNode() | Join(kind="asof") | Barrier(kind="window" | "deduplication"):
            return True
    return False


def _sums_are_exact(joint: CompiledJoint) -> bool:
    """Whether no floating-point numbers are added up: the last digits of their sum vary with their order."""
    own = set(joint.query.relations)
    inputs = {ref for read in joint.query.reads() if read.target not in own for ref in read.columns}

    def is_exact(ref: ColumnRef) -> bool:
        if ref in inputs:
            return ref.type is not None and not re.search("FLOAT|DOUBLE", ref.type)
        return not any(operator.startswith("::") for operator in ref.operators)

    sums = [ref for ref in closure(_values(joint.query), stop=inputs.__contains__) if ref.calls & _SUMS]
    terms = closure((need for ref in sums for need in ref.needs), stop=inputs.__contains__)
    has_exact_calls = all(ref.calls <= _EXACT_CALLS | _SUMS for ref in sums) and all(
        ref.calls <= _EXACT_CALLS for ref in terms
    )
    return has_exact_calls and all(map(is_exact, [*sums, *terms]))


def _values(query: QueryPlan) -> Iterator[ColumnRef]:
    """Yield the outputs, the clauses and the sort keys of a query and its subqueries."""
    yield from (ref for relation in query.relations for _, _, ref in relation.columns)
    for step in query.steps():
        match step:
            case Where(_, clauses) | Join(_, _, _, clauses):
                yield from (clause.value for clause in clauses)
            case Sort(_, order):
                yield from (key.ref for key in order)
