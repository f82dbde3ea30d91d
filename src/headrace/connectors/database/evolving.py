"""Applies the rule for schema changes to the columns of a database, whose owner may have chosen their types."""

import re
from collections.abc import Iterable, Sequence
from typing import Generic

import pyarrow as pa

from headrace.connectors.database.columns import SqlColumn
from headrace.connectors.database.dialect import C
from headrace.connectors.database.names import pick
from headrace.connectors.database.target import R, SinkTable
from headrace.connectors.evolution import StoredValues, evolved_type, plain_type_name, refuse_changes, schema_changes
from headrace.contract import SchemaChange, Write
from headrace.sql.quoting import fold

_TEXTS = {"json": "JSON", "jsonb": "JSON", "uuid": "UUID"}


class Evolving(Generic[C, R]):
    """The changes that an existing table needs for some rows. Raises if there are any, and none is allowed."""

    def __init__(self, target: SinkTable[C, R], existing: Sequence[C], rows: R, write: Write) -> None:
        self._target = target
        known = {column.name: column for column in existing}
        pairs = [(known.get(pick(new.name, known) or ""), new) for new in target.columns_for(rows)]
        self._retyped = target.evolved([old for old, _ in pairs], rows, write)
        self._added = [new for old, new in pairs if old is None]
        known |= {old.name: new for old, new in self._retyped}
        self.columns = [known[old.name] if old else new for old, new in pairs]
        """The table's column for each column of the rows, once the changes are made."""
        given = {column.name for column in self.columns}
        self.lacking = [c for c in existing if c.name not in given and not c.has_default and not c.required]
        """The columns of the table alone that become NULL in an updated row."""
        self.changes = column_changes(existing, [*known.values(), *self._added])
        if not write.evolves:
            refuse_changes(self.changes)

    @property
    def alters(self) -> bool:
        return bool(self._retyped or self._added)

    def make(self) -> list[C]:
        """Make the changes, and return `columns`."""
        if self._retyped:
            self._target.evolve(self._retyped)
        for column in self._added:
            self._target.add_column(column)
        return self.columns


class Witnesses(StoredValues):
    """Values that only tell whether a column is blank: they are about to be deleted, or their fit is checked later."""

    def fit(self, kind: pa.DataType) -> bool:
        return True


def needed_type(
    column: SqlColumn, arrays: Iterable[pa.Array], stored: StoredValues, *, is_free: bool, null_type: pa.DataType
) -> pa.DataType:
    """Return the type that a column takes for new values. If none holds them all, it is the column's own.

    A column of only NULLs takes the values' type if it `is_free`. Otherwise it does so only if it cannot hold them, and
    has a type that a sink gives to such a column: text, `null_type` or a nested one. With NOT NULL or a default, never.
    """
    may_stand_in = column.type in (null_type, pa.string()) or pa.types.is_nested(column.type)
    views = [stored.declared()]
    if not (column.required or column.has_default):
        views = [stored] if is_free else [*views, stored] if may_stand_in else views
    kind = column.type
    for values in arrays:
        is_other = values.null_count < len(values) and not pa.types.is_integer(values.type)
        if kind == null_type and is_other and views[0].are_blank(values.type):
            return values.type
        found = (evolved_type(kind, values, view) for view in views)
        if (kind := next((one for one in found if one is not None), None)) is None:
            return column.type
    return kind


def column_changes(before: Sequence[SqlColumn], after: Sequence[SqlColumn]) -> tuple[SchemaChange, ...]:
    """Return the changes between two sets of columns, also those that Arrow's types do not show, such as a length."""
    old = {column.name: column for column in before}
    changes: list[SchemaChange] = []
    for column in after:
        if (was := old.pop(column.name, None)) is None:
            changes.append(SchemaChange(column.name, None, _type_name(column)))
        elif pa.types.is_nested(was.type) and (inside := schema_changes([was.field], [column.field])):
            changes += inside
        elif (names := (_type_name(was), _type_name(column)))[0] != names[1]:
            changes.append(SchemaChange(column.name, *names))
        elif fold(was.declared) != fold(column.declared):
            changes.append(SchemaChange(column.name, _as_declared(was), _as_declared(column)))
    return (*changes, *(SchemaChange(name, _type_name(column), None) for name, column in old.items()))


def _type_name(column: SqlColumn) -> str:
    if column.type == pa.null():
        return column.declared or "ANY"
    return (column.type == pa.string() and _TEXTS.get(fold(column.declared))) or plain_type_name(column.type)


def _as_declared(column: SqlColumn) -> str:
    return re.sub(r"CHARACTER VARYING|\b(LONG)?TEXT\b", "VARCHAR", column.declared.upper())
