"""Finds the source columns that a pipeline computes with, and whose types therefore matter to what it means.

SELECT code, price * 2 FROM t WHERE note IS NULL        price is an operand; code and note may have any type
"""

from collections.abc import Iterable, Iterator

import pyarrow as pa

from headrace.plan.compile import Compiled, CompiledJoint
from headrace.spec.model import CheckJoint, SinkJoint
from headrace.sql.column_refs import ColumnRef, Origin, closure
from headrace.sql.predicates import Test
from headrace.sql.quoting import fold
from headrace.sql.relations import Barrier, Clause, Join, OpaqueNode, PlanStep, Producer, SetOperation, Sort, Where

_CHECKS_OF_ANY_TYPE = ("not_null", "unique", "row_count")
_TEXT_CASTS = {"::varchar", "::text", "::string"}
_SPELLING = {"||", "concat", "concat_ws", "upper", "lower", "trim", "OPERATOR_COALESCE", *_TEXT_CASTS}
_MIXING = {"greatest", "least", "if", "list_value", "ARRAY_CONSTRUCTOR", "CASE_EXPR", "OPERATOR_COALESCE"}


def origins_of(ref: ColumnRef) -> set[Origin]:
    """Return the source columns whose values `ref` holds unchanged. After a union there are several."""
    if ref.computed:
        return set()
    return {ref.base} if ref.base else {origin for need in ref.needs for origin in origins_of(need)}


def spelled_in(ref: ColumnRef) -> set[Origin]:
    """Return the source columns whose text is part of `ref`, as in `CAST(code AS VARCHAR)` or `region || code`."""
    refs = closure([ref], stop=lambda part: not part.calls | part.operators <= _SPELLING)
    return {part.base for part in refs if part.base}


def mixed_columns(compiled: Compiled, names: Iterable[str]) -> list[set[Origin]]:
    """Return each set of source columns that a union, a CASE or the like converts to one type.

    The factors of a product are left out, as its type is that of neither.
    """
    relations = (relation for name in names for relation in compiled.joints[name].query.relations)
    refs = closure(ref for relation in relations for _, _, ref in relation.columns)
    mixing = (s for s in refs if len(s.needs) > 1 and (not s.computed or (s.calls | s.operators) & _MIXING))
    return [{part.base for part in closure([ref], stop=lambda s: "*" in s.calls) if part.base} for ref in mixing]


def operands(compiled: Compiled, names: Iterable[str]) -> set[Origin]:
    """Return the source columns with which these joints do more than pass them on, group by them or look one up."""
    refs = (ref for name in names for ref in _operands_of_joint(compiled, compiled.joints[name]))
    return {origin for ref in refs for origin in origins_of(ref)}


def _operands_of_joint(compiled: Compiled, joint: CompiledJoint) -> Iterator[ColumnRef]:
    if isinstance(joint.joint, CheckJoint) and joint.joint.kind in _CHECKS_OF_ANY_TYPE:
        return
    yield from _ordering_columns(joint)
    values = [ref for relation in joint.query.relations for _, _, ref in relation.columns]
    for step in joint.query.steps():
        compared = list(_compared_in(compiled, step))
        yield from compared
        values += compared
        if isinstance(step, Producer):
            values += step.columns
        elif isinstance(step, Barrier):
            values += (key.ref for key in step.keys or ())
        elif isinstance(step, Where):
            values += (need for clause in step.clauses for need in clause.value.needs)
    inputs = {ref for read in joint.query.reads() for ref in read.columns}
    for ref in closure(values, stop=inputs.__contains__):
        if ref.computed:
            yield from ref.needs


def _ordering_columns(joint: CompiledJoint) -> Iterator[ColumnRef]:
    """Yield the watermarks, and the effective column of scd2."""
    if joint.source:
        yield from joint.source.watermarks
    if isinstance(sink := joint.joint, SinkJoint):
        names = {fold(name) for name in sink.watermark.columns} if sink.watermark else set()
        if sink.effective_column:
            names.add(fold(sink.effective_column))
        yield from (ref for name, _, ref in joint.query.result.columns if fold(name) in names)


def _compared_in(compiled: Compiled, step: PlanStep) -> Iterator[ColumnRef]:
    match step:
        case Where(Barrier(_, keys, "deduplication"), [clause]) if clause.value.numbered_by is not None:
            # QUALIFY row_number() OVER (PARTITION BY ...) = 1 only groups by its keys.
            groups = {key.ref for key in keys or () if not key.period}
            yield from (need for need in clause.value.needs if need not in groups)
        case Where(_, clauses) | Join(_, _, _, clauses):
            yield from (clause.value for clause in clauses if not _is_lookup(compiled, clause))
        case Barrier(_, keys):
            yield from (key.ref for key in keys or () if key.period)
        case Sort(_, order):
            yield from (key.ref for key in order)
        case SetOperation(columns, _, union_all=False):
            yield from columns
        case OpaqueNode(_, reads):
            yield from (ref for read in reads for ref in read.columns)


def _is_lookup(compiled: Compiled, clause: Clause) -> bool:
    """Whether it only tests for NULL, or looks for quoted text among numbers, as `code <> 'A.1'` does."""
    test = clause.predicate
    if not isinstance(test, Test) or test.subject.period or test.subject.ref.computed:
        return False
    if test.operator == "null":
        return True
    kinds = [compiled.schemas[found.source].field(found.column).type for found in origins_of(test.subject.ref)]
    is_quoted = all(constant.startswith("'") for constant in test.constants)
    has_spellings = any(pa.types.is_temporal(kind) or kind == pa.bool_() for kind in kinds)
    return test.operator in ("=", "<>", "in", "same") and is_quoted and not has_spellings
