"""Looks at the tables of many sinks in a few statements."""

from collections.abc import Iterator, Mapping, Sequence

import pyarrow as pa

from headrace.connectors.database.bookkeeping import CHECKPOINTS, LEDGER
from headrace.connectors.database.names import TableName
from headrace.connectors.postgres import catalog, staging
from headrace.connectors.postgres.catalog import CatalogTable
from headrace.connectors.postgres.connection import PostgresConnection
from headrace.connectors.postgres.target import PostgresSinkTable
from headrace.contract import Stored
from headrace.sql.quoting import quote_text


def survey(connection: PostgresConnection, tables: Sequence[tuple[TableName, pa.Schema]]) -> list[Stored | None]:
    """Return what is stored for each ordinary table with the columns of its rows. Fails rather than wait for a lock."""
    connection.begin("ISOLATION LEVEL REPEATABLE READ READ ONLY")
    connection.defer("SET LOCAL lock_timeout = 1")
    found = catalog.find_tables(connection, [name for name, _ in tables])
    plain = {name: table for name, table in found.items() if table.stands_alone and table.is_readable}
    declared = _declared(connection, [field for name, rows in tables if name in plain for field in rows])
    shaped: dict[int, CatalogTable] = {}
    for place, (name, rows) in enumerate(tables):
        if table := plain.get(name):
            existing = [(attribute.name, attribute.declared) for attribute in table.attributes]
            if existing == [(field.name, declared[_kind(field)]) for field in rows]:
                shaped[place] = table
    stored: dict[int, Stored] = {}
    for namespace in {table.namespace for table in shaped.values()}:
        stored.update(_stored(connection, [table for table in shaped.values() if table.namespace == namespace]))
    return [stored.get(shaped[place].oid) if place in shaped else None for place in range(len(tables))]


def _declared(connection: PostgresConnection, fields: Sequence[pa.Field]) -> Mapping[bytes, str]:
    """Return the type that a new table would have for each `_kind` of field."""
    kinds = {_kind(field): field for field in fields}
    if not kinds:
        return {}
    schema = pa.schema(field.with_name(f"c{number}") for number, field in enumerate(kinds.values()))
    columns = staging.described(connection, staging.columns_for(connection, schema, []))
    return {kind: column.declared for kind, column in zip(kinds, columns, strict=True)}


def _kind(field: pa.Field) -> bytes:
    """Return all that a field says, but for its name."""
    return bytes(pa.schema([field.with_name("")]).serialize())


def _stored(connection: PostgresConnection, tables: Sequence[CatalogTable]) -> Iterator[tuple[int, Stored]]:
    """Yield the checkpoints of tables of one schema, by oid, if it has only the usual bookkeeping tables."""
    first = PostgresSinkTable(connection, TableName(tables[0].namespace, tables[0].name))
    if first.bookkeeping_tables != {CHECKPOINTS: True, LEDGER: True}:
        return
    filled = connection.ask(f"SELECT ARRAY[{', '.join(f'EXISTS (SELECT FROM {table.sql})' for table in tables)}]")
    names = ", ".join(quote_text(table.name) for table in tables)
    rows = f"FROM {first.beside(CHECKPOINTS)} WHERE table_name IN ({names})"
    entries = connection.ask(f"SELECT table_name, marker::oid, version, document {rows}")
    checkpoints = {(name, marker): (version, document) for name, marker, version, document in entries}
    ((have_rows,),) = filled
    for table, has_rows in zip(tables, have_rows, strict=True):
        if checkpoint := checkpoints.get((table.name, table.oid)):
            yield table.oid, Stored(True, has_rows, *checkpoint)
