"""Asks the server about a table: its columns, its storage engine and its key. Reads no rows."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pymysql
from pymysql.constants import ER

from headrace.classes import dataclass
from headrace.connectors.database.source import SourceRelation
from headrace.connectors.database.tables import FoundTable
from headrace.connectors.mysql.connection import MySQLConnection
from headrace.connectors.mysql.engines import WITH_SNAPSHOTS
from headrace.connectors.mysql.server import number_of
from headrace.connectors.mysql.types import MySQLColumn, quoted, with_declared_type

DENIED = (ER.TABLEACCESS_DENIED_ERROR, ER.COLUMNACCESS_DENIED_ERROR, ER.DBACCESS_DENIED_ERROR)

# A MERGE table shows the rows of other tables, and a FEDERATED one is a foreign table.
_TABLES = """
SELECT table_schema, table_name, table_type = 'VIEW' OR upper(engine) IN ('MRG_MYISAM', 'FEDERATED'), table_rows
FROM information_schema.tables WHERE table_type NOT IN ('SEQUENCE', 'TEMPORARY')
AND table_schema NOT IN ('information_schema', 'performance_schema', 'mysql', 'sys')
"""
_ENGINE = "SELECT engine FROM information_schema.tables WHERE {} AND table_type <> 'VIEW'"
_KEY = "SELECT column_name FROM information_schema.statistics WHERE {} AND index_name = 'PRIMARY' ORDER BY seq_in_index"
_COLUMNS = """
SELECT column_name, column_type, character_set_name, data_type IN ('char', 'varchar')
  AND character_set_name IN ('ascii', 'latin1', 'utf8', 'utf8mb3', 'utf8mb4') AND RIGHT(collation_name, 4) = '_bin'
FROM information_schema.columns WHERE {}
"""


@dataclass(frozen=True)
class MySQLRelation(SourceRelation[MySQLColumn]):
    """A relation, with the storage engine of its table."""

    engine: str | None = None
    """None for a view or a query."""
    name: tuple[str, str] | None = None
    """Its database and its own name, as the server spells them. None for a view or a query."""

    @property
    def has_snapshots(self) -> bool:
        """Whether it is a table whose engine has them."""
        return self.engine in WITH_SNAPSHOTS


def list_tables(connection: MySQLConnection) -> list[FoundTable]:
    """List the tables and views of all databases. The server shows only those on which the user has some privilege."""
    found = connection.rows(_TABLES)
    return [FoundTable(schema, name, view == "1", int(rows) if rows else None) for schema, name, view, rows in found]


def describe_table(connection: MySQLConnection, relation: MySQLRelation, schema: bytes, table: bytes) -> MySQLRelation:
    """Add what the catalog says of a table to its relation. A view stays as it is."""
    named = f"table_schema = _utf8mb4 x'{schema.hex()}' AND table_name = _utf8mb4 x'{table.hex()}'"

    def ask(query: str) -> tuple[str, ...]:
        return tuple(value for (value,) in connection.rows(query.format(named)))

    if not (engines := ask(_ENGINE)):
        return relation
    # The key of a MERGE table does not hold across its parts.
    key = () if engines[0].upper() == "MRG_MYISAM" else ask(_KEY)
    facts = {row[0]: row[1:] for row in connection.rows(_COLUMNS.format(named))}
    columns = tuple(_described(c, *facts[c.name]) if c.name in facts else c for c in relation.columns)
    return MySQLRelation(relation.sql, columns, key, engines[0], (schema.decode(), table.decode()))


def _described(column: MySQLColumn, declared: str, charset: str, is_ordered: str) -> MySQLColumn:
    return replace(column, field=with_declared_type(column.field, declared, charset), in_ascii_order=is_ordered == "1")


def table_fields(connection: MySQLConnection, table: str) -> list[Any]:
    """Describe a table's columns. For a user with grants on only some of them, the table has just those."""
    try:
        return connection.fields("*", table)
    except pymysql.MySQLError as error:
        if number_of(error) not in DENIED:
            raise
        shown = connection.rows(f"SHOW FULL COLUMNS FROM {table}")
        names = [name for name, *_, extra, granted, _ in shown if "select" in granted and "INVISIBLE" not in extra]
        if not names:
            raise
    return connection.fields(", ".join(map(quoted, names)), table)


def whereabouts(connection: MySQLConnection, names: Sequence[str]) -> tuple[str, dict[str, str]]:
    """Return the server's host, port and start, and the default database for each of the names.

    The high bits of UUID_SHORT() are the server's id and the second in which it started.
    """
    sql = "SELECT CONCAT_WS('/', @@hostname, @@port, UUID_SHORT() >> 24), COALESCE(DATABASE(), '')"
    [(identity, database)] = connection.rows(sql)
    return identity, dict.fromkeys(names, database)
