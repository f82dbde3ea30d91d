"""Copies rows into a staging table, in types that change none of their values."""

import secrets
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

import pyarrow as pa

from headrace.batches import in_groups
from headrace.classes import dataclass
from headrace.connectors.database.columns import is_exact_number
from headrace.connectors.database.failures import cannot_hold
from headrace.connectors.database.names import SourceQuery, pick
from headrace.connectors.database.sink import plain_type
from headrace.connectors.database.target import scratch_name
from headrace.connectors.lossless import cast_exactly, json_texts
from headrace.connectors.postgres import binary, catalog
from headrace.connectors.postgres.connection import PostgresConnection
from headrace.connectors.postgres.copy import copy_in
from headrace.connectors.postgres.encode import column_literals, encode, without_padding
from headrace.connectors.postgres.types import STORAGE, TEXTS, PostgresColumn, column_of, declaration, storable
from headrace.contract import native_type
from headrace.errors import Code, RunError
from headrace.spill import SpillFile
from headrace.sql.quoting import quote_name, quote_names, quote_text
from headrace.sql.type_names import type_name

PERMANENT = "CREATE TABLE {}"
UNLOGGED = "CREATE UNLOGGED TABLE {}"
# Behind a pooler, the session goes on to another client.
TEMPORARY = "CREATE TABLE {} ON COMMIT DROP"

_ROWS_AT_ONCE = 16_384
_BYTES_AT_ONCE = 8 * 1024 * 1024
_LONGEST_NAME = 63
_SPELLINGS = "SELECT name, format_type(to_regtype(name), -1) FROM unnest(%s::text[]) AS name"


@dataclass(frozen=True)
class StagingTable:
    """A table that holds rows until the commit, or a common table expression that a statement reads piece by piece."""

    sql: str
    columns: tuple[PostgresColumn, ...]
    count: int
    is_permanent: bool = False
    """Whether it is an ordinary table in the sink's schema, which can be renamed to be the sink's."""
    files: tuple[SpillFile, ...] = ()
    """The pieces, if it is no table. Each block is a SELECT that returns some of the rows."""
    outgrown: tuple[PostgresColumn, ...] = ()
    """The columns of the sink's table that are to take the type that they have here."""

    def statements(self, sql: str) -> Iterator[bytes]:
        """Yield what to run for a statement that reads the rows. Each row is read by one of these."""
        if not self.files:
            yield sql.encode()
        for file in self.files:
            for number in range(len(file)):
                yield b"WITH %b AS (%b) %b" % (self.sql.encode(), file.read(number), sql.encode())


@dataclass(frozen=True)
class StagingColumn:
    """A column of a staging table, and the type that values are cast to on their way into it."""

    field: pa.Field
    declared: str
    trims: bool = False
    """Whether numbers lose the zeros that they gained when a `numeric` was read with a fixed scale."""


def columns_for(
    connection: PostgresConnection, schema: pa.Schema, existing: Sequence[PostgresColumn]
) -> list[StagingColumn]:
    """Choose staging columns: in the table's types where it has the column, else in the types that it would get."""
    known = {column.name: column for column in existing}
    natives = [native_type(field, STORAGE) for field in schema if pick(field.name, known) is None]
    spellings: dict[str | None, str | None] = dict(connection.ask(_SPELLINGS, [natives])) if any(natives) else {}
    layout = []
    for field in schema:
        plain = field.with_type(plain_type(field.type))
        name = pick(field.name, known)
        staged = _new_column(plain, spellings) if name is None else _existing_column(plain, known[name])
        layout.append(replace(staged, trims=native_type(field, STORAGE) == staged.declared in ("numeric", "numeric[]")))
    return layout


def encoding_for(schema: pa.Schema, layout: Sequence[StagingColumn]) -> str | None:
    """Return the format in which rows can be staged undecoded. None if a value would have to be fitted."""
    if any(staged.field.type != field.type for staged, field in zip(layout, schema, strict=True)):
        return None
    return binary.encoding_of(binary.TRIMMED if staged.trims else staged.declared for staged in layout)


def stage(
    connection: PostgresConnection,
    create: str,
    table: str,
    layout: Sequence[StagingColumn],
    rows: Iterable[pa.RecordBatch],
    *,
    is_encoded: bool = False,
) -> StagingTable:
    """Copy rows into a new table. `create` is TEMPORARY, UNLOGGED or PERMANENT."""
    columns = ", ".join(f"{quote_name(checked_name(staged.field.name))} {staged.declared}" for staged in layout)
    connection.defer(create.format(f"{table} ({columns})"))
    (created,) = catalog.ask_table(connection, table)
    if is_encoded:
        count = copy_in(connection, table, binary.copy_data(rows), "binary")
    else:
        count = copy_in(connection, table, map(encode, _fitted_batches(rows, layout)), "csv")
    return StagingTable(table, tuple(map(column_of, created.attributes)), count, is_permanent=create == PERMANENT)


def spill(
    connection: PostgresConnection, file: SpillFile, layout: Sequence[StagingColumn], batches: Iterable[pa.RecordBatch]
) -> StagingTable:
    """Write the rows to `file` as SQL, for a role without TEMPORARY. They reach the server inside statements."""
    names = [checked_name(staged.field.name) for staged in layout]
    typed = ", ".join(f"{quote_name(staged.field.name)}::{staged.declared}" for staged in layout)

    def select(literals: Sequence[str]) -> str:
        arrays = ", ".join(f"{quote_text(literal)}::text[]" for literal in literals)
        return f"SELECT {typed} FROM unnest({arrays}) AS piece({quote_names(names)})"

    count = 0
    for group in map(pa.concat_batches, in_groups(_fitted_batches(batches, layout), _BYTES_AT_ONCE)):
        file.append(select(column_literals(group)).encode())
        count += group.num_rows
    return StagingTable(scratch_name(), described(connection, layout), count, files=(file,))


def described(connection: PostgresConnection, layout: Sequence[StagingColumn]) -> tuple[PostgresColumn, ...]:
    """Return the columns that a staging table would have. Creates nothing."""
    typed = (f"NULL::text::{staged.declared} AS {quote_name(checked_name(staged.field.name))}" for staged in layout)
    return tuple(map(column_of, catalog.query_attributes(connection, SourceQuery(f"SELECT {', '.join(typed)}"))))


def narrowed(connection: PostgresConnection, rows: StagingTable, condition: str, file: SpillFile) -> StagingTable:
    """Write to `file` the pieces of `rows`, each with only the rows `s` that satisfy `condition` now."""
    number, names = scratch_name(), quote_names(column.name for column in rows.columns)
    numbered = f"(SELECT *, row_number() OVER () AS {number} FROM {rows.sql}) AS s"
    chosen = rows.statements(f"SELECT coalesce(array_agg({number}), '{{}}')::text FROM {numbered} WHERE {condition}")
    for question, piece in zip(chosen, rows.statements(f"SELECT {names} FROM {numbered}"), strict=True):
        ((numbers,),) = connection.execute(question)
        file.append(piece + f" WHERE {number} IN (SELECT unnest('{numbers}'::bigint[]))".encode())
    return replace(rows, files=(file,))


def _fitted_batches(batches: Iterable[pa.RecordBatch], layout: Sequence[StagingColumn]) -> Iterator[pa.RecordBatch]:
    """The rows in the types of the staging table, in batches of bounded length."""
    names = [staged.field.name for staged in layout]
    for batch in batches:
        columns = [_fitted(values, staged) for values, staged in zip(batch.columns, layout, strict=True)]
        whole = pa.RecordBatch.from_arrays(columns, names)
        for start in range(0, whole.num_rows, _ROWS_AT_ONCE):
            yield whole.slice(start, _ROWS_AT_ONCE)


def checked_name(name: str) -> str:
    if len(name.encode()) > _LONGEST_NAME:
        message = f"PostgreSQL would cut the name '{name}' to {_LONGEST_NAME} bytes."
        raise RunError(Code.LOSSY_WRITE, message, "Use a shorter name.")
    return name


def becomes_jsonb(kind: pa.DataType) -> bool:
    """Whether PostgreSQL has no other type for such values: they are nested, and no list of scalars."""
    return bool(pa.types.is_nested(kind.value_type if pa.types.is_list(kind) else kind))


def _new_column(field: pa.Field, spellings: Mapping[str | None, str | None]) -> StagingColumn:
    is_list = pa.types.is_list(field.type)
    item = field.type.value_type if is_list else field.type
    if becomes_jsonb(field.type):
        return StagingColumn(field.with_type(pa.string()), "jsonb")
    if (kind := storable(item)) is None:
        raise cannot_hold(field.name, f"PostgreSQL has no type for {type_name(field.type)}")
    kind = pa.list_(kind) if is_list else kind
    declared = spellings.get(native_type(field, STORAGE))
    return StagingColumn(field.with_type(kind), declared or declaration(kind))


def _existing_column(field: pa.Field, column: PostgresColumn) -> StagingColumn:
    if field.type == pa.string() and native_type(field, STORAGE) == column.staged_as:
        # The server's own text of this type, such as a `numeric` with more digits than a DECIMAL has.
        return StagingColumn(column.field.with_type(field.type), column.staged_as)
    if column.staged_as == "numeric" and column.verbatim:
        return StagingColumn(column.field, declaration(column.type))
    if column.staged_as == "numeric" and (is_exact_number(field.type) or pa.types.is_floating(field.type)):
        # The column holds more than the type that it is read as.
        return StagingColumn(column.field.with_type(field.type), "numeric")
    if column.staged_as == "numeric[]" and column.attribute.modifier < 0 and pa.types.is_list(field.type):
        return StagingColumn(column.field.with_type(field.type), "numeric[]")
    takes_nested = column.type != pa.string() or column.staged_as in ("json", "jsonb", *TEXTS)
    if pa.types.is_nested(field.type) and not takes_nested:
        raise cannot_hold(column.name, f"it is {column.declared} there, and {type_name(field.type)} here")
    return StagingColumn(column.field, column.staged_as)


def _fitted(values: pa.Array, staged: StagingColumn) -> pa.Array:
    if pa.types.is_nested(values.type) and staged.field.type == pa.string():
        return json_texts(values)
    values = cast_exactly(values.cast(plain_type(values.type)), staged.field)
    return without_padding(values) if staged.trims else values


_PREFIX = "_headrace_part_"
_PARTS = f"""
SELECT oid::regclass::text, split_part(relname, '_', 4) FROM pg_class
WHERE relkind = 'r' AND starts_with(relname, '{_PREFIX}') AND pg_has_role(relowner, 'USAGE')
"""
_LOCK = "pg_try_advisory_xact_lock(hashtext('headrace part'), hashtext(%s))"


def claim(connection: PostgresConnection) -> str:
    """Name a new load, which lives until the connection's transaction ends."""
    while not connection.execute(f"SELECT {_LOCK}", [load := secrets.token_hex(8)]).fetchall()[0][0]:
        pass
    return load


def part_name(load: str) -> str:
    return f"{_PREFIX}{load}_{secrets.token_hex(8)}"


def drop_abandoned(connection: PostgresConnection, ended: str | None = None) -> None:
    """Drop the tables of loads that are over. `ended` is one of those, whose lock may not be released yet."""
    for table, load in connection.execute(_PARTS).fetchall():
        connection.begin("")
        if load == ended or connection.execute(f"SELECT {_LOCK}", [load]).fetchall()[0][0]:
            connection.defer(f"DROP TABLE IF EXISTS {table}")
        connection.execute("COMMIT")
