"""A query as a tree of steps, with just what pushdown has to know of each. The tree is never run."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from headrace.errors import Place
from headrace.sql.column_refs import ColumnRef, Origin, Subject
from headrace.sql.predicates import Predicate

JoinKind = Literal["inner", "left", "right", "full", "semi", "anti", "asof"]
GateKind = Literal["aggregate", "window", "deduplication", "volatile expression", "unnest", "subquery"]


@dataclass(frozen=True, eq=False)
class Clause:
    """One part of a WHERE, ON, HAVING or QUALIFY, between its top-level ANDs."""

    sql: str
    place: Place
    predicate: Predicate
    value: ColumnRef
    """The clause as a computed column: what it needs, and its formula."""


@dataclass(frozen=True)
class Key:
    ref: ColumnRef
    descending: bool = False
    nulls_first: bool = False


@dataclass(frozen=True, eq=False)
class Step:
    @property
    def inputs(self) -> tuple[Step, ...]:
        return ()

    @cached_property
    def refs(self) -> frozenset[ColumnRef]:
        """The slots that its rows bring along, not counting computed ones."""
        return frozenset[ColumnRef]().union(*(step.refs for step in self.inputs))


@dataclass(frozen=True, eq=False)
class Leaf(Step):
    columns: tuple[ColumnRef, ...]

    @cached_property
    def refs(self) -> frozenset[ColumnRef]:
        return frozenset(self.columns)


@dataclass(frozen=True, eq=False)
class TableScan(Leaf):
    """The storage behind a source."""

    source: str


@dataclass(frozen=True, eq=False)
class Read(Leaf):
    """One use of a joint or a CTE. `columns` are copies of the target's, in the same order."""

    target: Relation

    @classmethod
    def of(cls, target: Relation) -> Read:
        copies = [ref.copy(name, kind) for name, kind, ref in target.columns]
        if target.source:
            for ref in copies:
                ref.output = Origin(target.source, ref.name)
        return cls(tuple(copies), target)


@dataclass(frozen=True, eq=False)
class Generated(Leaf):
    """Rows that come from no joint: VALUES, a table function, a SELECT without FROM."""


@dataclass(frozen=True, eq=False)
class Combine(Leaf):
    """A set operation. Each branch says which of its slots gives each column."""

    branches: tuple[tuple[Step, dict[ColumnRef, ColumnRef]], ...]
    union_all: bool

    @property
    def inputs(self) -> tuple[Step, ...]:
        return tuple(step for step, _ in self.branches)


@dataclass(frozen=True, eq=False)
class OpaqueNode(Leaf):
    """A whole joint that the planner cannot see through."""

    reads: tuple[Read, ...]
    reason: str

    @property
    def inputs(self) -> tuple[Step, ...]:
        return self.reads


@dataclass(frozen=True, eq=False)
class Join(Step):
    left: Step
    right: Step
    kind: JoinKind
    on: tuple[Clause, ...] = ()

    @property
    def inputs(self) -> tuple[Step, ...]:
        return (self.left, self.right)


@dataclass(frozen=True, eq=False)
class Unary(Step):
    input: Step

    @property
    def inputs(self) -> tuple[Step, ...]:
        return (self.input,)


@dataclass(frozen=True, eq=False)
class Where(Unary):
    clauses: tuple[Clause, ...]


@dataclass(frozen=True, eq=False)
class Gate(Unary):
    """A step that treats rows in groups. Rows that agree on `keys` stand or fall together; None means row by row."""

    keys: frozenset[Subject] | None
    kind: GateKind
    order: tuple[ColumnRef, ...] = ()
    """For a deduplication, what it sorts each group by to find the row that stays."""


@dataclass(frozen=True, eq=False)
class Distinct(Unary):
    columns: frozenset[ColumnRef]


@dataclass(frozen=True, eq=False)
class Sort(Unary):
    keys: tuple[Key, ...]


@dataclass(frozen=True, eq=False)
class Limit(Unary):
    count: int | None
    """None when it is not a plain number."""
    offset: int = 0


@dataclass(eq=False)
class Relation:
    """A joint, a CTE, or a subquery in an expression."""

    step: Step
    columns: list[tuple[str, str | None, ColumnRef]]
    """Name, type and slot of each output."""
    source: str | None = None
    """Its name, if it is a source joint."""


@dataclass(eq=False)
class Query:
    """A joint's relations, each after those that it reads. The last is the joint itself."""

    relations: list[Relation]

    @property
    def result(self) -> Relation:
        return self.relations[-1]

    def steps(self) -> list[Step]:
        found = [relation.step for relation in self.relations]
        for step in found:
            found += step.inputs
        return found
