"""The SQL with which MySQL hashes rows, and sums up ranges of keys."""

from collections.abc import Sequence

import pyarrow as pa

from headrace.connectors.database.ranges import KeyPart, binary_search
from headrace.connectors.mysql.dialect import MySQLDialect
from headrace.connectors.mysql.types import AS_UTF8, MySQLColumn


def row_hash(columns: Sequence[MySQLColumn]) -> str:
    """Return SQL for a row's hash. MD5 would be no faster, and some servers lack it.

    Past `max_allowed_packet`, CONCAT_WS gives NULL. Such a row gets a new hash each time, and so is always read.
    """
    row = f"CONCAT_WS(_binary',', {', '.join(map(_spelled, columns))})"
    return f"CAST(CONV(LEFT(SHA2(COALESCE({row}, RAND()), 256), 16), 16, 10) AS UNSIGNED)"


def sums(rows: str, key: Sequence[KeyPart]) -> str:
    total = f"HEX(CAST(SUM(h) % {2**64} AS UNSIGNED))"
    return f"SELECT {_range(key)} AS r, COUNT(*), {total} FROM ({rows}) AS hashed GROUP BY r"


def _spelled(column: MySQLColumn) -> str:
    """Return arguments of CONCAT_WS from which the value could be read back. It leaves out those that are NULL."""
    value = column.sql(column.fetched)
    if pa.types.is_floating(column.stored_type):
        # MySQL's CAST cuts a computed DOUBLE to 22 characters.
        value = f"JSON_ARRAY({value})"
    if column.stored_type not in (pa.string(), pa.binary()):
        return f"IFNULL(CAST({value} AS BINARY), '')"
    if column.stored_type == pa.string():
        value = column.sql(AS_UTF8)
    if not column.sortable:
        return f"IFNULL(SHA2({value}, 256), '')"
    return f"IFNULL(LENGTH({value}), ''), CAST({value} AS BINARY)"


def _range(key: Sequence[KeyPart]) -> str:
    literals = [MySQLDialect(()).literals(part.bounds) for part in key]
    if len(key) == 1 and literals[0] and pa.types.is_integer(key[0].column.type):
        # INTERVAL compares integers as decimals, so exactly. It gives -1 for NULL.
        return f"GREATEST(INTERVAL(k0,{','.join(literals[0])}), 0)"
    # A bare number in GROUP BY would be the place of a column.
    return binary_search(literals, "IF({},{},{})") + " + 0"
