"""Finds the outputs whose values SQL leaves open, so that two right runs may differ in them and in no others.

SELECT k, first(v) AS f FROM t GROUP BY k        f is open; k is settled
SELECT id, v FROM t ORDER BY v LIMIT 3           id is open; v is settled
SELECT id FROM t WHERE random() < 0.5            all is open, even the number of rows
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import field, replace
from enum import IntEnum
from typing import NamedTuple

from headrace.classes import dataclass
from headrace.plan.compile import Compiled, CompiledJoint
from headrace.sql import relations
from headrace.sql.column_refs import ColumnRef, closure
from headrace.sql.relations import Barrier, Clause, Distinct, Join, Limit, PlanStep, Read, Sort, Subplan, Where
from headrace.sql.vocabulary import ORDER_DEPENDENT, VOLATILE

_ANY_ROWS = "a limit without a total order means any N rows"


class Freedom(IntEnum):
    """How a value may vary, from the least to the most."""

    TIES = 1
    """With the order in which rows arrive, unless ORDER BY settles every tie."""
    ANY_ROWS = 2
    """With the rows that a limit with no ORDER BY takes."""
    VOLATILE = 3


class Cause(NamedTuple):
    """How a value may vary, and why."""

    freedom: Freedom
    reason: str


@dataclass(frozen=True)
class Nondeterminism:
    """What is open in the rows of a joint."""

    cause: Cause
    settled: tuple[str, ...]
    """The outputs whose values are the same in every right run."""
    is_count_open: bool
    """Only what is volatile opens the number of rows. Order may change which rows come, never how many."""


@dataclass(frozen=True)
class _State:
    """What is open in the rows of a step."""

    known: Mapping[ColumnRef, Cause | None] = field(default_factory=dict)
    others: Cause | None = None
    """Opens every column that is not `known`, after a step that chose among rows."""
    count: Cause | None = None

    @property
    def worst(self) -> Cause | None:
        return _worst([*self.known.values(), self.others, self.count])


def nondeterminism(compiled: Compiled, name: str) -> Nondeterminism | None:
    """Return what is open in a joint; None if it has one right answer."""
    states: dict[Subplan, _State] = {}
    for joint in compiled.ancestry([name]):
        _Analysis(compiled, joint, states).add_relations()
    result = compiled.joints[name].query.result
    state = states[result]
    if (cause := state.worst) is None:
        return None
    settled = tuple(column for column, _, ref in result.columns if not state.known[ref])
    return Nondeterminism(cause, settled, state.count is not None)


@dataclass(frozen=True)
class _Analysis:
    compiled: Compiled
    joint: CompiledJoint
    states: dict[Subplan, _State]

    def add_relations(self) -> None:
        read = {step.target for step in self.joint.query.reads()}
        of_subqueries = None
        for relation in self.joint.query.relations:
            state = self._after(relation.step)
            if relation is self.joint.query.result:
                state = _decided_by(state, of_subqueries)
            known = {ref: self._cause(ref, state) for _, _, ref in relation.columns}
            self.states[relation] = _State(known, None if known else state.worst, state.count)
            if relation not in read:
                of_subqueries = _worst([of_subqueries, self.states[relation].worst])

    def _after(self, step: PlanStep) -> _State:
        inputs = [self._after(below) for below in step.inputs]
        known = {ref: cause for state in inputs for ref, cause in state.known.items()}
        state = _State(known, _worst(s.others for s in inputs), _worst(s.count for s in inputs))
        match step:
            case Read(columns, target):
                read = self.states[target]
                return replace(read, known={ref: read.known[ref.needs[0]] for ref in columns})
            case relations.SetOperation(columns, branches, union_all):
                pairs = [(given, found) for (_, given), found in zip(branches, inputs, strict=True)]
                known = {c: _worst(self._cause(given[c], s) for given, s in pairs if c in given) for c in columns}
                state = _State(known, None, state.count)
                return state if union_all else _decided_by(state, state.worst)
            case relations.OpaqueNode():
                return _decided_by(state, _worst([state.worst, *self._causes_in_text()]))
            case Where(_, clauses) | Join(_, _, _, clauses):
                for clause in clauses:
                    state = self._filtered(state, step, clause)
            case Distinct(_, columns):
                return _decided_by(state, _worst(self._cause(ref, state) for ref in columns))
            case Barrier(_, keys, "aggregate" | "window" | "deduplication", order):
                refs = [key.ref for key in keys or ()]
                if step.kind == "deduplication" and not step.keeps_ties:
                    cause = Cause(
                        Freedom.TIES, f"'{self.joint.joint.label}' keeps one row of a group, and they may tie"
                    )
                    return self._chosen(state, cause, [*refs, *order])
                deciding = refs or (step.refs if step.kind == "aggregate" else ())
                return _decided_by(state, _worst(self._cause(ref, state) for ref in deciding))
            case Limit(Sort(_, order_keys)):
                return self._chosen(state, Cause(Freedom.TIES, _ANY_ROWS), [key.ref for key in order_keys])
            case Limit():
                return self._chosen(state, Cause(Freedom.ANY_ROWS, _ANY_ROWS), [])
        return state

    def _filtered(self, state: _State, step: PlanStep, clause: Clause) -> _State:
        """Return the state after a filter. A test of a `row_number` alone chooses among ties, and settles its keys."""
        cause = self._cause(clause.value, state)
        tested = [clause.value, *clause.value.needs[:1]] if len(set(clause.value.needs)) == 1 else [clause.value]
        keys = next((s.numbered_by for ref in tested for s in _copies(ref) if s.numbered_by is not None), None)
        if cause is None or keys is None or cause.freedom != Freedom.TIES:
            return _decided_by(state, cause)
        return self._chosen(state, cause, [ref for ref in step.refs if not set(keys).isdisjoint(_copies(ref))])

    def _chosen(self, state: _State, cause: Cause, keys: list[ColumnRef]) -> _State:
        """Return the state after a step that takes some rows by `keys`, and any of those that tie."""
        of_keys = _worst(self._cause(key, state) for key in keys)
        return _State({} if of_keys else dict.fromkeys(keys), _worst([cause, of_keys, state.worst]), state.count)

    def _cause(self, ref: ColumnRef, state: _State) -> Cause | None:
        if ref in state.known:
            return state.known[ref]
        parts = closure([ref], stop=lambda part: part in state.known or not part.computed)
        causes = (state.known[part] if part in state.known else self._of_calls(part.calls) for part in parts)
        return _worst([state.others, *causes])

    def _of_calls(self, calls: Iterable[str]) -> Cause | None:
        name = self.joint.joint.name
        if volatile := (VOLATILE - {"error"}).intersection(calls):
            return Cause(Freedom.VOLATILE, f"'{name}' calls {min(volatile)}(), which gives another value each time")
        if ordered := ORDER_DEPENDENT.intersection(calls):
            reason = f"'{name}' uses {min(ordered).upper()}, whose result may depend on the order of its rows"
            return Cause(Freedom.TIES, reason)
        return None

    def _causes_in_text(self) -> Iterator[Cause | None]:
        """Yield what the words of a joint without steps leave open. Python is taken to give one answer."""
        if (syntax := self.compiled.graph.syntax.get(self.joint.joint.name)) is None:
            return
        yield self._of_calls(syntax.calls())
        if "using sample" in syntax.calls() or "tablesample" in syntax.keywords():
            yield Cause(Freedom.VOLATILE, f"'{self.joint.joint.label}' takes a sample")
        if not syntax.keywords().isdisjoint(("limit", "offset", "fetch")):
            yield Cause(Freedom.TIES if "order by" in syntax.calls() else Freedom.ANY_ROWS, _ANY_ROWS)


def _decided_by(state: _State, cause: Cause | None) -> _State:
    """Return the state after a step whose rows depend on a value that `cause` leaves open."""
    if cause is None:
        return state
    count = cause if cause.freedom == Freedom.VOLATILE else state.count
    return _State({}, _worst([cause, state.worst]), count)


def _copies(ref: ColumnRef) -> Iterator[ColumnRef]:
    """Yield `ref`, and the columns of earlier joints and CTEs whose values it holds."""
    yield ref
    while ref.original:
        yield (ref := ref.original)


def _worst(causes: Iterable[Cause | None]) -> Cause | None:
    return max(filter(None, causes), default=None)
