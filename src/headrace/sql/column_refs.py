"""A slot is one column at one place in a pipeline. It knows where its values come from."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Origin:
    """A column of a source: one of its table, or one of its outputs."""

    source: str
    column: str


@dataclass(eq=False, repr=False)
class ColumnRef:
    """Renaming a column keeps its slot; computing one, or reading another joint, makes a new slot."""

    name: str
    type: str | None = None
    needs: tuple[ColumnRef, ...] = ()
    """The slots that its values are made from."""
    formula: tuple[str | ColumnRef, ...] | None = None
    """Its SQL over other slots, when it depends on one row alone."""
    subject: Subject | None = None
    """Set when it is a calendar period of another slot, so that filters on it can be restated."""
    base: Origin | None = None
    """The table column whose values it holds unchanged."""
    output: Origin | None = None
    """The output of a source joint whose values it holds unchanged."""
    sources: frozenset[str] = field(default_factory=frozenset)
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
        return f"Slot({self.name})"

    @classmethod
    def made_from(
        cls, name: str, needs: Iterable[ColumnRef], formula: tuple[str | ColumnRef, ...] | None = None
    ) -> ColumnRef:
        needs = tuple(needs)
        sources = frozenset[str]().union(*(ref.sources for ref in needs))
        return cls(name, None, needs, formula, sources=sources, computed=True)

    def copy(self, name: str, type: str | None) -> ColumnRef:
        """The same values, as a consumer sees them."""
        return ColumnRef(name, type or self.type, (self,), (self,), None, self.base, self.output, self.sources)


@dataclass(frozen=True)
class Subject:
    """What a filter tests: a slot, or the calendar period that it falls in.

    `period` is `year` (its number), `date`, or `start of` and a unit, as `date_trunc` gives.
    """

    ref: ColumnRef
    period: str | None = None

    @classmethod
    def of(cls, ref: ColumnRef, period: str | None = None) -> Subject:
        return ref.subject if ref.subject and not period else cls(ref, period)


def closure(roots: Iterable[ColumnRef], stop: Callable[[ColumnRef], bool] = lambda _: False) -> set[ColumnRef]:
    """`roots` and all that they are made from, but not what a slot that meets `stop` is made from."""
    found = set(roots)
    pending = list(found)
    while pending:
        ref = pending.pop()
        fresh = [] if stop(ref) else [need for need in ref.needs if need not in found]
        found.update(fresh)
        pending += fresh
    return found


_INTEGERS = frozenset(f"{sign}{size}INT" for sign in ("", "U") for size in ("TINY", "SMALL", "BIG")) | {
    "INTEGER",
    "UINTEGER",
}


def keeps_values(first: str | None, second: str | None) -> bool:
    """Whether comparing or uniting columns of these types leaves every value, and every test on it, as it is."""
    return first is not None and (first == second or (first in _INTEGERS and second in _INTEGERS))
