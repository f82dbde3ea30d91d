"""Column references: each is one column at one place in a pipeline, and knows where its values come from."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class Origin:
    """A column of a source: one of its table, or one of its outputs."""

    source: str
    column: str


@dataclass(eq=False, repr=False)
class ColumnRef:
    """A column at one place in a plan. Renaming keeps it; computing, or reading another joint, makes a new one."""

    name: str
    type: str | None = None
    needs: tuple[ColumnRef, ...] = ()
    """The columns that its values are made from."""
    formula: tuple[str | ColumnRef, ...] | None = None
    """Its SQL over other columns, when it depends on one row alone."""
    subject: Subject | None = None
    """Set when it is a calendar period of another column, so that filters on it can be restated."""
    base: Origin | None = None
    """The table column whose values it holds unchanged."""
    output: Origin | None = None
    """The output of a source joint whose values it holds unchanged."""
    sources: frozenset[str] = frozenset()
    """Every source that it is made from."""
    computed: bool = False
    volatile: bool = False
    calls: frozenset[str] = frozenset()
    """The functions that its own expression calls."""
    operators: frozenset[str] = frozenset()
    """As `Expression.operators`, of its own expression."""
    numbered_by: tuple[ColumnRef, ...] | None = None
    """If its only window is a `row_number`, the plain keys of that window."""
    unaliased: bool = False
    """It has its name from a field, as `city` for `address.city`. In ORDER BY, a column of that name comes first."""

    def __repr__(self) -> str:
        return f"ColumnRef({self.name})"

    @classmethod
    def made_from(
        cls, name: str, needs: Iterable[ColumnRef], formula: tuple[str | ColumnRef, ...] | None = None
    ) -> ColumnRef:
        needs = tuple(needs)
        sources = frozenset[str]().union(*(ref.sources for ref in needs))
        return cls(name, None, needs, formula, sources=sources, computed=True)

    @property
    def original(self) -> ColumnRef | None:
        """The column of an earlier joint or CTE that this one is a copy of."""
        return self.needs[0] if self.formula and not self.computed else None

    def copy(self, name: str, type: str | None) -> ColumnRef:
        """Return a reference to the same values, as a consumer sees them."""
        return ColumnRef(name, type or self.type, (self,), (self,), None, self.base, self.output, self.sources)


@dataclass(frozen=True)
class Subject:
    """What a filter tests: a column, or the calendar period that it falls in.

    `period` is `year` (its number), `date`, or `start of` and a unit, as `date_trunc` gives.
    """

    ref: ColumnRef
    period: str | None = None

    @classmethod
    def of(cls, ref: ColumnRef, period: str | None = None) -> Subject:
        return ref.subject if ref.subject and not period else cls(ref, period)


def closure(roots: Iterable[ColumnRef], stop: Callable[[ColumnRef], bool] = lambda _: False) -> set[ColumnRef]:
    """Return `roots` and all that they are made from. The search ends at a column that meets `stop`."""
    found = set(roots)
    pending = list(found)
    while pending:
        ref = pending.pop()
        fresh = [] if stop(ref) else [need for need in ref.needs if need not in found]
        found.update(fresh)
        pending += fresh
    return found


_INTEGERS = {sign + name for sign in ("", "U") for name in ("TINYINT", "SMALLINT", "INTEGER", "BIGINT")}


def keeps_values(first: str | None, second: str | None) -> bool:
    """Whether comparing or uniting columns of these types leaves every value, and every test on it, as it is."""
    return first is not None and (first == second or (first in _INTEGERS and second in _INTEGERS))
