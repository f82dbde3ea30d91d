"""A query as a tree of steps, with just what pushdown has to know of each. The tree is never run."""

from functools import cached_property
from typing import Literal

from headrace.classes import dataclass
from headrace.errors import Place
from headrace.sql.column_refs import ColumnRef, Origin, Subject
from headrace.sql.predicates import Predicate

JoinKind = Literal["inner", "left", "right", "full", "semi", "anti", "asof"]
GateKind = Literal["aggregate", "window", "deduplication", "volatile expression", "unnest", "subquery"]


@dataclass(frozen=True, eq=False)
class Clause:
    """One conjunct of a WHERE, ON, HAVING or QUALIFY. `value` is the same as a computed column."""

    sql: str
    place: Place
    predicate: Predicate
    value: ColumnRef


@dataclass(frozen=True)
class OrderKey:
    """A key of ORDER BY."""

    ref: ColumnRef
    descending: bool = False
    nulls_first: bool = False


@dataclass(frozen=True, eq=False)
class PlanStep:
    """One relational operator of a query."""

    @property
    def inputs(self) -> "tuple[PlanStep, ...]":
        return ()

    @cached_property
    def refs(self) -> frozenset[ColumnRef]:
        """The columns that its rows carry, not counting computed ones."""
        return frozenset[ColumnRef]().union(*(step.refs for step in self.inputs))


@dataclass(frozen=True, eq=False)
class Producer(PlanStep):
    """A step whose columns are its own, and not those of its inputs."""

    columns: tuple[ColumnRef, ...]

    @cached_property
    def refs(self) -> frozenset[ColumnRef]:
        return frozenset(self.columns)


@dataclass(frozen=True, eq=False)
class TableScan(Producer):
    """A read of the table behind a source."""

    source: str


@dataclass(frozen=True, eq=False)
class Read(Producer):
    """One use of a joint or a CTE. `columns` are copies of the target's, in the same order."""

    target: "Subplan"

    @classmethod
    def of(cls, target: "Subplan") -> "Read":
        copies = [ref.copy(name, kind) for name, kind, ref in target.columns]
        if target.source:
            for ref in copies:
                ref.outputs = (Origin(target.source, ref.name),)
        return cls(tuple(copies), target)


class Generated(Producer):
    """Rows that come from no joint: VALUES, a table function, a SELECT without FROM."""


@dataclass(frozen=True, eq=False)
class SetOperation(Producer):
    """A set operation. Each branch says which of its columns gives each column."""

    branches: tuple[tuple[PlanStep, dict[ColumnRef, ColumnRef]], ...]
    union_all: bool

    @property
    def inputs(self) -> tuple[PlanStep, ...]:
        return tuple(step for step, _ in self.branches)


@dataclass(frozen=True, eq=False)
class OpaqueNode(Producer):
    """A whole joint that the planner cannot see through."""

    reads: tuple[Read, ...]
    reason: str

    @property
    def inputs(self) -> tuple[PlanStep, ...]:
        return self.reads


@dataclass(frozen=True, eq=False)
class Join(PlanStep):
    """A join of two inputs, with the clauses of its ON or USING."""

    left: PlanStep
    right: PlanStep
    kind: JoinKind
    on: tuple[Clause, ...] = ()

    @property
    def inputs(self) -> tuple[PlanStep, ...]:
        return (self.left, self.right)


@dataclass(frozen=True, eq=False)
class Unary(PlanStep):
    """A step with one input, whose columns it passes on."""

    input: PlanStep

    @property
    def inputs(self) -> tuple[PlanStep, ...]:
        return (self.input,)


@dataclass(frozen=True, eq=False)
class Where(Unary):
    """A filter: WHERE, HAVING or QUALIFY."""

    clauses: tuple[Clause, ...]


@dataclass(frozen=True, eq=False)
class Barrier(Unary):
    """A step that treats rows in groups. Rows that agree on `keys` stand or fall together; None means row by row."""

    keys: frozenset[Subject] | None
    kind: GateKind
    order: tuple[ColumnRef, ...] = ()
    """For a deduplication, what it sorts each group by to find the row that stays."""
    keeps_ties: bool = False
    """For a deduplication, whether all rows stay that tie for the first."""


@dataclass(frozen=True, eq=False)
class Distinct(Unary):
    """SELECT DISTINCT over `columns`."""

    columns: frozenset[ColumnRef]


@dataclass(frozen=True, eq=False)
class Sort(Unary):
    """ORDER BY."""

    keys: tuple[OrderKey, ...]


@dataclass(frozen=True, eq=False)
class Limit(Unary):
    """LIMIT and OFFSET. `count` is None when it is not a plain number."""

    count: int | None
    offset: int = 0


@dataclass(eq=False)
class Subplan:
    """A joint, a CTE, or a subquery in an expression. `source` is its name, if it is a source joint."""

    step: PlanStep
    columns: list[tuple[str, str | None, ColumnRef]]
    """The name, type and reference of each output."""
    source: str | None = None


@dataclass(eq=False)
class QueryPlan:
    """A joint's relations, each after those that it reads. The last is the joint itself."""

    relations: list[Subplan]

    @property
    def result(self) -> Subplan:
        return self.relations[-1]

    def steps(self) -> list[PlanStep]:
        found = [relation.step for relation in self.relations]
        for step in found:
            found += step.inputs
        return found

    def reads(self) -> list[Read]:
        return [step for step in self.steps() if isinstance(step, Read)]
