"""Whether staged values fit the columns of a table as they are."""

from collections.abc import Sequence

import psycopg
import pyarrow as pa

from headrace.connectors.database.columns import ITSELF
from headrace.connectors.database.failures import cannot_hold
from headrace.connectors.database.target import are_alike
from headrace.connectors.postgres.connection import PostgresConnection
from headrace.connectors.postgres.staging import StagingTable
from headrace.connectors.postgres.types import TEXTS, PostgresColumn
from headrace.errors import RunError


def same_base(column: PostgresColumn, staged: PostgresColumn) -> bool:
    """Whether two columns differ at most in a length or precision."""
    return column.staged_as == staged.staged_as or {column.staged_as, staged.staged_as} <= set(TEXTS)


def converted(column: PostgresColumn, staged: PostgresColumn) -> str:
    """SQL for a staged value in the type of `column`, without that type's length or precision."""
    if same_base(column, staged):
        return staged.sql()
    return staged.sql(f"{{}}{'::text' if _is_spelled(column, staged) else ''}::{column.staged_as}")


def misfits(
    connection: PostgresConnection, rows: StagingTable, pairs: Sequence[tuple[PostgresColumn, PostgresColumn]]
) -> list[tuple[PostgresColumn, str]]:
    """Return the columns that would round or cut a value, each with one. A pair is a column and its staged values."""
    tests = [(column, staged, test) for column, staged in pairs if (test := _changes(column, staged))]
    shown = ", ".join(f"min(CASE WHEN {test} THEN {staged.sql()}::text END)" for _, staged, test in tests)
    found: dict[str, tuple[PostgresColumn, str]] = {}
    for statement in rows.statements(f"SELECT {shown} FROM {rows.sql}") if tests else ():
        (values,) = connection.execute(statement)
        found |= {c.name: (c, value) for (c, _, _), value in zip(tests, values, strict=True) if value is not None}
    return list(found.values())


def misfit(column: PostgresColumn, value: str) -> RunError:
    detail = f"its type there, {column.declared}, would round or cut {value[:80]!r}"
    return cannot_hold(column.name, detail, "Widen the column in the sink, or round or cut it in the pipeline.")


def fits(connection: PostgresConnection, rows: StagingTable, column: PostgresColumn, staged: PostgresColumn) -> bool:
    """Whether `column` takes every value of `staged`. A column of another kind takes only NULLs."""
    try:
        with connection.savepoint():
            return not misfits(connection, rows, [(column, staged)])
    except (psycopg.DataError, psycopg.errors.CannotCoerce):
        return False


def _is_spelled(column: PostgresColumn, staged: PostgresColumn) -> bool:
    """Whether the values are text, which a type such as `uuid` stores in its own spelling, or can only be NULL."""
    return column.type in (pa.string(), pa.list_(pa.string())) or not are_alike(column.type, staged.type)


def _changes(column: PostgresColumn, staged: PostgresColumn) -> str | None:
    """A condition that holds for the values that the column would change; None if there can be none."""
    if same_base(column, staged):
        if column.declared in (staged.declared, column.staged_as):
            return None
    elif not are_alike(column.type, staged.type):
        return f"{staged.sql()} IS NOT NULL"
    given = converted(column, staged)
    stored = f"{given}::{column.declared}::{column.staged_as}"
    if not same_base(column, staged) and not _is_spelled(column, staged):
        return f"{stored}::{staged.staged_as} IS DISTINCT FROM {staged.sql()}"
    return f"{column.identity.replace(ITSELF, stored)} IS DISTINCT FROM {column.identity.replace(ITSELF, given)}"
