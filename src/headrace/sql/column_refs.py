"""Column references, and the scopes that resolve names to them by DuckDB's rules.

In doubt a name means no column for sure, and may use several.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import field, replace

from headrace.classes import dataclass
from headrace.sql.expression import Name
from headrace.sql.nodes import Node
from headrace.sql.quoting import fold
from headrace.sql.vocabulary import BARE_FUNCTIONS

Formula = tuple["str | ColumnRef", ...]
Named = tuple[str, "ColumnRef"]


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
    formula: Formula | None = None
    """Its SQL over other columns, when it depends on one row alone."""
    subject: Subject | None = None
    """Set when it is a calendar period of another column, so that filters on it can be restated."""
    base: Origin | None = None
    """The table column whose values it holds unchanged."""
    outputs: tuple[Origin, ...] = ()
    """Where its values in any useful row can be found: an output of a source joint, and filtered forms of that."""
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
    text: Formula | None = None
    """Its SQL where that is no `formula`, as with a window. It serves to compare, and cannot be run."""

    def __repr__(self) -> str:
        return f"ColumnRef({self.name})"

    @classmethod
    def made_from(cls, name: str, needs: Iterable[ColumnRef], formula: Formula | None = None) -> ColumnRef:
        needs = tuple(needs)
        sources = frozenset[str]().union(*(ref.sources for ref in needs))
        return cls(name, None, needs, formula, sources=sources, computed=True)

    @property
    def original(self) -> ColumnRef | None:
        """The column of an earlier joint or CTE that this one is a copy of."""
        return self.needs[0] if self.formula and not self.computed else None

    def copy(self, name: str, type: str | None) -> ColumnRef:
        """Return a reference to the same values, as a consumer sees them."""
        return ColumnRef(name, type or self.type, (self,), (self,), None, self.base, self.outputs, self.sources)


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


class OpaqueQuery(Exception):
    """The query does something that the planner does not model. The message completes "the joint uses ..."."""


@dataclass(frozen=True)
class TableBinding:
    """One entry of FROM. It is open if it has further columns, whose names are not known."""

    name: str
    columns: tuple[Named, ...]
    is_open: bool = False
    entry: Node | None = None
    """Its node, if it can be computed without the rest of the query, and no join so far fills it with NULLs."""


@dataclass(frozen=True)
class Resolution:
    """The columns that a name may use. `ref` is set when it surely means that column, or `fields` of it."""

    uses: tuple[ColumnRef, ...]
    ref: ColumnRef | None = None
    fields: tuple[str, ...] = ()


Lookup = tuple[tuple[str, ...], Resolution]
"""The parts of a name, and what it was found to mean."""


@dataclass(frozen=True)
class Scope:
    """The tables, columns and aliases that are in sight at one place in a query."""

    bindings: tuple[TableBinding, ...] = ()
    star: tuple[Named, ...] = ()
    """What `*` gives and bare names can mean: a column of USING is there once."""
    parent: Scope | None = None
    aliases: dict[str, ColumnRef] = field(default_factory=dict)
    aliases_compete: bool = False
    """In HAVING, QUALIFY and ORDER BY, an alias may win over a column. Elsewhere the column does."""
    lookups: list[Lookup] = field(default_factory=list, compare=False)
    """The names that were resolved here so far, with those that subqueries left to it."""

    @property
    def is_open(self) -> bool:
        return any(binding.is_open for binding in self.bindings)

    def with_aliases(self, outputs: list[Named], compete: bool = False) -> Scope:
        aliases: dict[str, ColumnRef] = {}
        for name, ref in outputs:
            earlier = aliases.setdefault(fold(name), ref)
            if earlier is not ref:
                aliases[fold(name)] = ColumnRef.made_from(name, (earlier, ref))
        return replace(self, aliases=aliases, aliases_compete=compete)

    def has_table(self, name: str) -> bool:
        is_here = any(fold(binding.name) == name for binding in self.bindings)
        return is_here or (self.parent is not None and self.parent.has_table(name))

    def may_name(self, word: str) -> bool:
        """Whether a column, an alias or a table that is in sight may have this folded name."""
        is_here = self.is_open or word in self.aliases or bool(named(self.star, word)) or self.has_table(word)
        return is_here or (self.parent is not None and self.parent.may_name(word))

    def ref(self, name: Name) -> ColumnRef | None:
        resolved = self.resolve(name.parts)
        return None if resolved.fields else resolved.ref

    def resolve(self, parts: tuple[str, ...]) -> Resolution:
        resolved = self._resolve(parts)
        last = fold(parts[-1])
        if len(parts) == 2 and fold(parts[0]) == "alias":
            resolved = Resolution((*resolved.uses, *filter(None, [self.aliases.get(last)])))
        # `current_date` and its kin call their function rather than mean an outer column, or an alias in HAVING.
        if len(parts) == 1 and last in BARE_FUNCTIONS and (self.aliases_compete or not named(self.star, last)):
            resolved = Resolution(resolved.uses)
        self.lookups.append((parts, resolved))
        return resolved

    def _resolve(self, parts: tuple[str, ...]) -> Resolution:
        first = fold(parts[0])
        tables = [binding for binding in self.bindings if fold(binding.name) == first]
        if len(parts) > 1 and (qualified := [ref for table in tables for ref in named(table.columns, parts[1])]):
            return _one_of(qualified, parts[2:])
        columns = named(self.star, first)
        alias = self.aliases.get(first)
        if columns:
            return _one_of({*columns, alias} if alias and self.aliases_compete else set(columns), parts[1:])
        outer = self.parent.resolve(parts) if self.parent else Resolution(())
        if alias and not (self.is_open or tables or outer.ref):
            return _one_of([alias], parts[1:])
        if outer.ref and not (self.is_open or alias or (tables and len(parts) == 1)):
            return outer
        # A whole row, a column of an open binding, or a name that DuckDB made up.
        is_bare = self.is_open and not tables and len(parts) == 1 and not first.startswith("unnamed_subquery")
        everything = [ref for table in tables or self.bindings for _, ref in table.columns]
        local = named(self.star, "") if is_bare else everything
        return Resolution((*local, *outer.uses, *filter(None, [alias])))


def _one_of(candidates: Iterable[ColumnRef], fields: tuple[str, ...]) -> Resolution:
    refs = tuple(candidates)
    return Resolution(refs, refs[0], fields) if len(refs) == 1 else Resolution(refs)


def named(columns: Iterable[Named], name: str) -> list[ColumnRef]:
    key = fold(name)
    return [ref for candidate, ref in columns if fold(candidate) == key]
