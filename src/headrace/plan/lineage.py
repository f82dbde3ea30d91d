"""Follows a source through the joints: what stands in the way of its rows, and what is done with its columns.

SELECT code, price * 2 FROM t WHERE note IS NULL        price is an operand; code and note may have any type
"""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import field

import pyarrow as pa

from headrace.classes import dataclass
from headrace.plan.compile import Compiled, CompiledJoint
from headrace.spec.model import CheckJoint, SinkJoint, SqlJoint
from headrace.sql import relations
from headrace.sql.column_refs import ColumnRef, Origin, Subject, closure
from headrace.sql.predicates import Test
from headrace.sql.quoting import fold, quote_name
from headrace.sql.relations import Barrier, Clause, Distinct, Join, OpaqueNode, PlanStep, Read, SetOperation, Where
from headrace.sql.selection import SELF
from headrace.sql.vocabulary import AGGREGATES

_LONGEST_FORMULA = 4_000_000
_NOT_ROW_WISE = {"over", "group", "join", "limit", "pivot", "except", "intersect", "recursive", "sample", "union"}

_CHECKS_OF_ANY_TYPE = ("not_null", "unique", "row_count")
_TEXT_CASTS = {"::varchar", "::text", "::string"}
_SPELLING = {"||", "concat", "concat_ws", "upper", "lower", "trim", "OPERATOR_COALESCE", *_TEXT_CASTS}
_MIXING = {"greatest", "least", "if", "list_value", "ARRAY_CONSTRUCTOR", "CASE_EXPR", "OPERATOR_COALESCE"}


class Untraceable(Exception):
    """A column cannot be traced to the source. The message names the step, as in "a join"."""


@dataclass
class Lineage:
    """What happens to the rows of one source on their way to a sink."""

    source: str
    clauses: list[Clause] = field(default_factory=list)
    """The filters after the source's own, in the order in which rows meet them."""
    needs_all_rows: tuple[str, CompiledJoint] | None = None
    """A step that gives another answer when it sees the source in parts, and its joint."""
    opaque: str | None = None
    """A step after which a row's fate no longer follows from that row alone."""
    is_united: bool = False
    is_filtered: bool = False
    """Whether some of the `clauses` belong to no join, deduplication or quarantine."""
    branches: dict[ColumnRef, ColumnRef] = field(default_factory=dict)
    _formulas: dict[ColumnRef, str] = field(default_factory=dict)

    def formula(self, ref: ColumnRef) -> str:
        """Return `ref` as SQL over the source's table, which is named `__self`. Raises Untraceable."""
        if ref not in self._formulas:
            self._formulas[ref] = sql = self._formula(ref)
            if len(sql) > _LONGEST_FORMULA:
                raise Untraceable("an expression that is too large")
        return self._formulas[ref]

    def _formula(self, ref: ColumnRef) -> str:
        if ref.base and ref.base.source == self.source:
            return f"{SELF}.{quote_name(ref.base.column)}"
        if branch := self.branches.get(ref):
            sql = self.formula(branch)
            return sql if ref.type in (None, branch.type) else f"CAST({sql} AS {ref.type})"
        if ref.formula is None or ref.volatile:
            raise Untraceable("a volatile expression" if ref.volatile else "a value that comes from other rows")
        parts = [piece if isinstance(piece, str) else self.formula(piece) for piece in ref.formula]
        return f"({''.join(parts)})" if ref.computed else "".join(parts)

    def subject(self, ref: ColumnRef) -> Subject | None:
        """Return the column of the source, or its calendar period, that `ref` holds."""
        while not ref.base and ref.original:
            ref = ref.original
        found = Subject.of(ref)
        return found if found.ref.base and found.ref.base.source == self.source else None


class LineageTracer:
    """Finds the lineage of a sink's sources. `incremental` are those that the sink gets in parts."""

    def __init__(self, compiled: Compiled, sink: str, incremental: Collection[str]) -> None:
        self._compiled = compiled
        self._sink = compiled.joints[sink]
        self._joints = compiled.ancestry([sink])
        self._owners = {step: joint for joint in self._joints for step in joint.query.steps()}
        self._incremental = frozenset(incremental)
        self._carried: dict[PlanStep, frozenset[str]] = {}
        for joint in self._joints:
            for relation in joint.query.relations:
                self._carries(relation.step)

    def _carries(self, step: PlanStep) -> frozenset[str]:
        if step not in self._carried:
            own = self._incremental & {step.source} if isinstance(step, relations.TableScan) else frozenset()
            self._carried[step] = own.union(*map(self._carries, _below(step)))
        return self._carried[step]

    def of(self, source: str) -> Lineage:
        lineage = Lineage(source)
        steps = [self._sink.query.result.step]
        seen: set[PlanStep] = set()
        for step in steps:
            inputs = [below for below in _below(step) if source in self._carries(below)]
            if len(inputs) > 1 or seen.intersection(inputs):
                lineage.opaque = lineage.opaque or "several uses of the source"
            steps += (below for below in inputs if below not in seen)
            seen.update(inputs)
            self._pass(lineage, step, self._owners[step])
        for joint in self._joints:
            read = {step.target for step in joint.query.reads()}
            if any(source in self._carries(r.step) for r in joint.query.relations[:-1] if r not in read):
                lineage.needs_all_rows = lineage.needs_all_rows or ("a subquery", joint)
                lineage.opaque = "a subquery"
        return lineage

    def _pass(self, lineage: Lineage, step: PlanStep, joint: CompiledJoint) -> None:
        whole, opaque = None, None
        if joint.source:
            opaque = "a deduplication" if isinstance(step, Distinct) else None
        elif isinstance(step, Where):
            lineage.clauses[:0] = step.clauses
            picks_latest = isinstance(step.input, Barrier) and step.input.kind == "deduplication"
            lineage.is_filtered |= not (
                picks_latest or (isinstance(joint.joint, SqlJoint) and joint.joint.is_quarantine)
            )
        elif isinstance(step, Join):
            lineage.clauses[:0] = step.on
            whole, opaque = self._join(step), "a join"
        elif isinstance(step, SetOperation):
            lineage.is_united = True
            for branch, refs in step.branches:
                if lineage.source in self._carries(branch):
                    lineage.branches |= refs
            whole = None if step.union_all else "a set operation other than UNION ALL"
            opaque = None if all(map(self._carries, step.inputs)) else "a union with an input that is not incremental"
        elif isinstance(step, Barrier) and step.kind in ("aggregate", "window"):
            whole = "an aggregate" if step.kind == "aggregate" else "a window"
        elif isinstance(step, Distinct) or (isinstance(step, Barrier) and step.kind == "deduplication"):
            opaque = "a deduplication"
        elif isinstance(step, relations.Limit):
            whole = "a limit"
        elif isinstance(step, OpaqueNode):
            whole = self._opaque(step, joint)
            opaque = "Python" if joint.sql is None else f"SQL that is not traced ({step.reason})"
        lineage.opaque = opaque if joint.sql is None and opaque else lineage.opaque or whole or opaque
        lineage.needs_all_rows = lineage.needs_all_rows or ((whole, joint) if whole else None)

    def _join(self, step: Join) -> str | None:
        left, right = map(self._carries, step.inputs)
        if left and right:
            return "a join of two incremental inputs"
        may_be = {"inner": left or right, "right": right, "full": None}.get(step.kind, left)
        return None if may_be else "a join that looks rows up in an incremental input"

    def _opaque(self, step: OpaqueNode, joint: CompiledJoint) -> str | None:
        """Say why SQL without steps may combine rows, going by its words. Python is taken on trust."""
        syntax = self._compiled.graph.syntax.get(joint.joint.name)
        if syntax is None or not (syntax.calls() & AGGREGATES or syntax.keywords() & _NOT_ROW_WISE):
            return None
        is_sure = self._compiled.knows_sources_of(joint.joint.name)
        return f"SQL that may combine rows ({step.reason})" if is_sure else None


def _below(step: PlanStep) -> Iterable[PlanStep]:
    return [step.target.step] if isinstance(step, Read) else step.inputs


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
    subplans = (relation for name in names for relation in compiled.joints[name].query.relations)
    refs = closure(ref for relation in subplans for _, _, ref in relation.columns)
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
        if isinstance(step, relations.Producer):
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
        case Where(Barrier(_, keys, "deduplication", _, ties), [clause]) if (
            ties or clause.value.numbered_by is not None
        ):
            # QUALIFY row_number() OVER (PARTITION BY ...) = 1 only groups by its keys.
            groups = {key.ref for key in keys or () if not key.period}
            yield from (need for need in clause.value.needs if need not in groups)
        case Where(_, clauses) | Join(_, _, _, clauses):
            yield from (clause.value for clause in clauses if not _is_lookup(compiled, clause))
        case Barrier(_, keys):
            yield from (key.ref for key in keys or () if key.period)
        case relations.Sort(_, order):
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
