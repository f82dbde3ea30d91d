"""How a source's columns have changed since the ledger recorded its rows, whose fingerprints may then differ."""

from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa

from headrace.contract.fields import lineage
from headrace.state.marks import kind_of

_BLANK = b"headrace.blank"


@dataclass(frozen=True)
class SchemaChange:
    """The schema of an input at its last run and now."""

    before: pa.Schema
    now: pa.Schema
    is_in_place: bool
    """Whether a change of a column rewrites the rows that are there."""

    @property
    def respelled(self) -> set[str]:
        """The columns whose values may have another text now: 1.50 as a number, JSON as jsonb, NULL in a new column."""
        return {name for name in self._kept if self._traits(self.before, name) != self._traits(self.now, name)}

    @property
    def numbers(self) -> dict[str, pa.Field]:
        """The earlier fields of the columns that were numbers and have another type. A cast restores their values."""
        fields = (self.before.field(name) for name in self._kept)
        return {f.name: f for f in fields if kind_of(f.type) == "number" and f.type != self.now.field(f.name).type}

    def last_of(self, basis: Sequence[str]) -> str | None:
        """Return the column of `basis` that could be dropped and added again with no trace in the schema."""
        return next((name for name in reversed(self.now.names) if name in basis), None) if self.is_in_place else None

    @property
    def was_blank(self) -> bool:
        """Whether that column was NULL in every recorded row."""
        return _BLANK in (self.before.metadata or {})

    def to_store(self, *, is_blank: bool) -> pa.Schema:
        return self.now.with_metadata({_BLANK: b"true"}) if is_blank else self.now

    @property
    def _kept(self) -> set[str]:
        return set(self.before.names) & set(self.now.names)

    def _traits(self, schema: pa.Schema, name: str) -> object:
        kind = schema.field(name).type
        return lineage(schema, name) if self.is_in_place else kind_of(kind) or kind
