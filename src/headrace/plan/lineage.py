"""Follows the rows of a source to a sink: what stands in their way, and what the sink's columns are made of."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from headrace.plan.compile import Compiled, CompiledJoint
from headrace.sql.column_refs import ColumnRef, Subject
from headrace.sql.quoting import quote_name
from headrace.sql.relations import (
    Clause,
    Combine,
    Distinct,
    Gate,
    Join,
    Limit,
    OpaqueNode,
    Read,
    Step,
    TableScan,
    Where,
)
from headrace.sql.selection import SELF
from headrace.sql.vocabulary import AGGREGATES

_LONGEST_FORMULA = 4_000_000
_NOT_ROW_WISE = {"over", "group", "join", "limit", "pivot", "except", "intersect", "recursive", "sample", "union"}


class Untraceable(Exception):
    """The message names the step, as in "a join"."""


@dataclass
class Lineage:
    source: str
    clauses: list[Clause] = field(default_factory=list)
    """Those after the source's own, in the order in which rows meet them."""
    needs_all_rows: tuple[str, CompiledJoint] | None = None
    """A step that gives another answer when it sees the source in parts, and its joint."""
    opaque: str | None = None
    """A step after which a row's fate no longer follows from that row alone."""
    is_united: bool = False
    branches: dict[ColumnRef, ColumnRef] = field(default_factory=dict)
    _formulas: dict[ColumnRef, str] = field(default_factory=dict)

    def formula(self, ref: ColumnRef) -> str:
        """`slot` as SQL over the source's table, which is named `__self`. Raises Untraceable."""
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
        """The column of the source, or its calendar period, that `slot` holds."""
        while not ref.computed and not ref.base and ref.formula:
            ref = ref.needs[0]
        found = Subject.of(ref)
        return found if found.ref.base and found.ref.base.source == self.source else None


class LineageTracer:
    """`incremental` are the sources that the sink gets in parts."""

    def __init__(self, compiled: Compiled, sink: str, incremental: Collection[str]) -> None:
        self._compiled = compiled
        self._sink = compiled.joints[sink]
        self._joints = [compiled.joints[name] for name in compiled.graph.ancestry([sink])]
        self._owners = {step: joint for joint in self._joints for step in joint.query.steps()}
        self._incremental = frozenset(incremental)
        self._carried: dict[Step, frozenset[str]] = {}
        for joint in self._joints:
            for relation in joint.query.relations:
                self._carries(relation.step)

    def _carries(self, step: Step) -> frozenset[str]:
        if step not in self._carried:
            own = self._incremental & {step.source} if isinstance(step, TableScan) else frozenset()
            self._carried[step] = own.union(*map(self._carries, _below(step)))
        return self._carried[step]

    def of(self, source: str) -> Lineage:
        route = Lineage(source)
        steps = [self._sink.query.result.step]
        seen: set[Step] = set()
        for step in steps:
            inputs = [below for below in _below(step) if source in self._carries(below)]
            if len(inputs) > 1 or seen.intersection(inputs):
                route.opaque = route.opaque or "several uses of the source"
            steps += (below for below in inputs if below not in seen)
            seen.update(inputs)
            self._pass(route, step, self._owners[step])
        for joint in self._joints:
            read = {step.target for step in joint.query.steps() if isinstance(step, Read)}
            if any(source in self._carries(r.step) for r in joint.query.relations[:-1] if r not in read):
                route.needs_all_rows, route.opaque = route.needs_all_rows or ("a subquery", joint), "a subquery"
        return route

    def _pass(self, route: Lineage, step: Step, joint: CompiledJoint) -> None:
        whole, opaque = None, None
        if joint.source:
            opaque = "a deduplication" if isinstance(step, Distinct) else None
        elif isinstance(step, Where):
            route.clauses[:0] = step.clauses
        elif isinstance(step, Join):
            route.clauses[:0] = step.on
            whole, opaque = self._join(step), "a join"
        elif isinstance(step, Combine):
            route.is_united = True
            for branch, refs in step.branches:
                route.branches |= refs if route.source in self._carries(branch) else {}
            whole = None if step.union_all else "a set operation other than UNION ALL"
            opaque = None if all(map(self._carries, step.inputs)) else "a union with an input that is not incremental"
        elif isinstance(step, Gate) and step.kind in ("aggregate", "window"):
            whole = "an aggregate" if step.kind == "aggregate" else "a window"
        elif isinstance(step, Distinct) or (isinstance(step, Gate) and step.kind == "deduplication"):
            opaque = "a deduplication"
        elif isinstance(step, Limit):
            whole = "a limit"
        elif isinstance(step, OpaqueNode):
            whole, opaque = (
                self._unseen(step, joint),
                "Python" if joint.sql is None else f"SQL that is not traced ({step.reason})",
            )
        route.opaque = opaque if joint.sql is None and opaque else route.opaque or whole or opaque
        route.needs_all_rows = route.needs_all_rows or ((whole, joint) if whole else None)

    def _join(self, step: Join) -> str | None:
        left, right = map(self._carries, step.inputs)
        if left and right:
            return "a join of two incremental inputs"
        may_be = {"inner": left or right, "right": right, "full": None}.get(step.kind, left)
        return None if may_be else "a join that looks rows up in an incremental input"

    def _unseen(self, step: OpaqueNode, joint: CompiledJoint) -> str | None:
        """Without its steps, only its words can show that it works row by row. Python is taken on trust."""
        syntax = self._compiled.graph.syntax.get(joint.joint.name)
        if syntax is None or not (syntax.calls() & AGGREGATES or syntax.keywords() & _NOT_ROW_WISE):
            return None
        is_sure = self._compiled.knows_sources_of(joint.joint.name)
        return f"SQL that may combine rows ({step.reason})" if is_sure else None


def _below(step: Step) -> Iterable[Step]:
    return [step.target.step] if isinstance(step, Read) else step.inputs
