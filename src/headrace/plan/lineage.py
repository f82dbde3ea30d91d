"""Follows the rows of a source to a sink: what stands in their way, and what the sink's columns are made of."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from headrace.plan.compile import Compiled, CompiledJoint
from headrace.sql import relations
from headrace.sql.column_refs import ColumnRef, Subject
from headrace.sql.quoting import quote_name
from headrace.sql.relations import Barrier, Clause, Distinct, Join, OpaqueNode, PlanStep, Read
from headrace.sql.selection import SELF
from headrace.sql.vocabulary import AGGREGATES

_LONGEST_FORMULA = 4_000_000
_NOT_ROW_WISE = {"over", "group", "join", "limit", "pivot", "except", "intersect", "recursive", "sample", "union"}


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
        elif isinstance(step, relations.Where):
            lineage.clauses[:0] = step.clauses
        elif isinstance(step, Join):
            lineage.clauses[:0] = step.on
            whole, opaque = self._join(step), "a join"
        elif isinstance(step, relations.SetOperation):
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
