"""Finds the slot that a name means, by DuckDB's rules. In doubt a name means no slot for sure, and may use several."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from headrace.sql.column_refs import ColumnRef
from headrace.sql.expression import Name
from headrace.sql.quoting import fold
from headrace.sql.vocabulary import BARE_FUNCTIONS

Named = tuple[str, ColumnRef]


class CannotSee(Exception):
    """The query does something that the planner does not model. The message completes "the joint uses ..."."""


@dataclass(frozen=True)
class Binding:
    """One entry of FROM."""

    name: str
    columns: tuple[Named, ...]
    is_open: bool = False
    """It has further columns, whose names are not known."""


@dataclass(frozen=True)
class Meaning:
    uses: tuple[ColumnRef, ...]
    ref: ColumnRef | None = None
    """Set when the name surely means this slot or a field of it."""
    fields: tuple[str, ...] = ()

    @classmethod
    def surely(cls, ref: ColumnRef, fields: tuple[str, ...]) -> Meaning:
        return cls((ref,), ref, fields)


@dataclass(frozen=True)
class Scope:
    bindings: tuple[Binding, ...] = ()
    star: tuple[Named, ...] = ()
    """What `*` gives and bare names can mean: a column of USING is there once."""
    parent: Scope | None = None
    aliases: dict[str, ColumnRef] = field(default_factory=dict)
    aliases_compete: bool = False
    """In HAVING, QUALIFY and ORDER BY, an alias may win over a column. Elsewhere the column does."""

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
        meaning = self.resolve(name.parts)
        return None if meaning.fields else meaning.ref

    def resolve(self, parts: tuple[str, ...]) -> Meaning:
        meaning = self._resolve(parts)
        last = fold(parts[-1])
        if len(parts) == 2 and fold(parts[0]) == "alias":
            return Meaning((*meaning.uses, *filter(None, [self.aliases.get(last)])))
        # `current_date` and its kin call their function rather than mean an outer column, or an alias in HAVING.
        if len(parts) == 1 and last in BARE_FUNCTIONS and (self.aliases_compete or not named(self.star, last)):
            return Meaning(meaning.uses)
        return meaning

    def _resolve(self, parts: tuple[str, ...]) -> Meaning:
        first = fold(parts[0])
        tables = [binding for binding in self.bindings if fold(binding.name) == first]
        if len(parts) > 1 and (qualified := [ref for table in tables for ref in named(table.columns, parts[1])]):
            return Meaning.surely(qualified[0], parts[2:]) if len(qualified) == 1 else Meaning(tuple(qualified))
        columns = named(self.star, first)
        alias = self.aliases.get(first)
        if columns:
            rivals = {*columns, alias} if alias and self.aliases_compete else set(columns)
            return Meaning.surely(columns[0], parts[1:]) if len(rivals) == 1 else Meaning(tuple(rivals))
        outer = self.parent.resolve(parts) if self.parent else Meaning(())
        if alias and not (self.is_open or tables or outer.ref):
            return Meaning.surely(alias, parts[1:])
        if outer.ref and not (self.is_open or alias or (tables and len(parts) == 1)):
            return outer
        # A whole row, a column of an open binding, or a name that DuckDB made up.
        is_bare = self.is_open and not tables and len(parts) == 1 and not first.startswith("unnamed_subquery")
        local = named(self.star, "") if is_bare else self._all_slots(tables)
        return Meaning((*local, *outer.uses, *filter(None, [alias])))

    def _all_slots(self, tables: list[Binding]) -> list[ColumnRef]:
        return [ref for binding in tables or self.bindings for _, ref in binding.columns]


def named(columns: tuple[Named, ...] | list[Named], name: str) -> list[ColumnRef]:
    key = fold(name)
    return [ref for candidate, ref in columns if fold(candidate) == key]
