"""Gives the columns of a table, or of staged rows, other types in which every value stays the same."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import pyarrow as pa

from headrace.connectors.database.failures import cannot_hold
from headrace.connectors.database.target import are_alike
from headrace.connectors.evolution import holds_all
from headrace.connectors.postgres.connection import PostgresConnection
from headrace.connectors.postgres.fitting import converted, misfit, misfits
from headrace.connectors.postgres.staging import StagingTable
from headrace.connectors.postgres.types import PostgresColumn, column_of
from headrace.spill import SpillFile

Retyping = tuple[PostgresColumn, PostgresColumn]
"""A column as it is, and as it will be."""

BLANK = "{}::text ~ '^[{](NULL,?)*[}]$'"
"""Holds for an array without a value, and for the text of an object without a key."""

# Row-level security could hide values that a new type would change. A domain's checks would be lost.
_ALTERABLE = """
SELECT attname::text,
  NOT EXISTS (SELECT FROM pg_depend WHERE (refclassid, refobjid, refobjsubid) = (c.tableoid, c.oid, attnum))
FROM pg_class c JOIN pg_attribute ON attrelid = c.oid JOIN pg_type t ON t.oid = atttypid
WHERE c.oid = %s::regclass AND relkind IN ('r', 'p') AND pg_has_role(relowner, 'USAGE')
  AND NOT row_security_active(c.oid) AND attnum > 0 AND attinhcount = 0 AND typnamespace = 'pg_catalog'::regnamespace
"""


def alterable_columns(connection: PostgresConnection, table: str) -> dict[str, bool]:
    """Return the columns whose type this role may change, each with whether no view, index or the like uses it."""
    return dict(connection.execute(_ALTERABLE, [table]).fetchall())


def needed_changes(
    connection: PostgresConnection, table: str, columns: Sequence[PostgresColumn | None], rows: StagingTable
) -> list[Retyping]:
    """Return the columns that the rows have outgrown, in type or in length. Raises if another cannot hold a value."""
    pairs = [(old, new) for old, new in zip(columns, rows.columns, strict=True) if old and not old.generated]
    changes = [(old, _in_type_of(old, new)) for old, new in pairs if old in rows.outgrown]
    if found := misfits(connection, rows, [pair for pair in pairs if pair[0] not in rows.outgrown]):
        alterable = alterable_columns(connection, table)
        for old, value in found:
            if old.name not in alterable or (new := _without_length(old)) is None:
                raise misfit(old, value)
            changes.append((old, new))
    return changes


def _in_type_of(column: PostgresColumn, model: PostgresColumn) -> PostgresColumn:
    kind = model.attribute
    return column_of(replace(column.attribute, type=kind.type, declared=kind.declared, modifier=kind.modifier))


def _without_length(column: PostgresColumn) -> PostgresColumn | None:
    """Return a `varchar(n)`, or an array of them, with no length; None for any other column."""
    if column.staged_as.removesuffix("[]") != "character varying":
        return None
    return column_of(replace(column.attribute, declared=column.staged_as, modifier=-1))


def conversion(old: PostgresColumn, new: PostgresColumn) -> str:
    """Return SQL for a value of `old` in the type of `new`."""
    return f"to_jsonb({old.sql()})" if new.declared == "jsonb" and old.attribute.type.element else converted(new, old)


def require_kept(connection: PostgresConnection, rows: StagingTable, changes: Sequence[Retyping]) -> None:
    """Raise unless every value of `rows` stays the same. A type of another kind takes only blank values."""
    for old, new in changes:
        if _surely_holds(old, new):
            continue
        if are_alike(old.type, new.type):
            values = [value for _, value in misfits(connection, rows, [(new, old)])]
        else:
            select = f"SELECT {old.sql()}::text FROM {rows.sql} WHERE NOT ({old.sql(BLANK)}) LIMIT 1"
            values = [value for sql in rows.statements(select) for (value,) in connection.execute(sql)]
        if values:
            detail = f"new values need {new.declared}, which would change its {old.declared} value {values[0][:80]!r}"
            raise cannot_hold(old.name, detail, "Cast the column in the pipeline, or change its type in the sink.")


def retyped(
    connection: PostgresConnection,
    rows: StagingTable,
    wider: Mapping[str, PostgresColumn],
    new_file: Callable[[], SpillFile],
) -> StagingTable:
    """Return staged rows in which the columns of `wider` have those types. Pieces of SQL go to a `new_file`."""
    columns = [wider.get(column.name, column) for column in rows.columns]
    pairs = list(zip(rows.columns, columns, strict=True))
    changes = [(old, new) for old, new in pairs if old.declared != new.declared]
    require_kept(connection, rows, changes)
    if rows.files and changes:
        file = new_file()
        values = (f"{conversion(old, new)}::{new.declared} AS {new.sql()}" for old, new in pairs)
        for piece in rows.statements(f"SELECT {', '.join(values)} FROM {rows.sql}"):
            file.append(piece)
        return replace(rows, columns=tuple(columns), files=(file,))
    for old, new in changes:
        connection.defer(f"ALTER TABLE {rows.sql} ALTER {old.sql()} TYPE {new.declared} USING {conversion(old, new)}")
    return replace(rows, columns=tuple(columns))


def _surely_holds(old: PostgresColumn, new: PostgresColumn) -> bool:
    if all(pa.types.is_integer(kind) or pa.types.is_decimal(kind) for kind in (old.type, new.type)):
        return holds_all(new.type, old.type)
    return new.declared == old.staged_as
