"""Cuts the read of a large table into ranges of its pages, for several connections that share one snapshot."""

from itertools import pairwise

from headrace.classes import dataclass
from headrace.connectors.postgres.connection import PostgresConnection
from headrace.contract import ScanRequest

MOST_CONNECTIONS = 4

# Grants on columns do not cover ctid.
_SIZE = """
SELECT pg_relation_size(oid) / current_setting('block_size')::int, reltuples FROM pg_class
WHERE oid = %s AND relkind IN ('r', 'm') AND NOT relhassubclass AND has_table_privilege(oid, 'SELECT')
"""
_PAGE_RANGES_SINCE = 140_000
_ROWS_A_PAGE = 50


@dataclass(frozen=True)
class PageRange:
    """A request for some pages of a table, and the exported snapshot to read them in."""

    request: ScanRequest
    snapshot: str


def page_ranges(connection: PostgresConnection, table: int, sql: str, most: int, split_rows: int) -> list[list[str]]:
    """The conditions of each split. Only a read that would scan the whole table anyway is cut."""
    if connection.info.server_version < _PAGE_RANGES_SINCE:
        return [[]]
    pages, rows = connection.execute(_SIZE, [table]).fetchone() or (0, 0)
    count = int(min(most, pages, (rows if rows > 0 else pages * _ROWS_A_PAGE) // split_rows))
    if count < 2 or "Seq Scan" not in str(connection.execute(f"EXPLAIN {sql}").fetchall()):
        return [[]]
    cuts = [f"'({pages * number // count},0)'" for number in range(1, count)]
    between = [[f"ctid >= {low}", f"ctid < {high}"] for low, high in pairwise(cuts)]
    return [[f"ctid < {cuts[0]}"], *between, [f"ctid >= {cuts[-1]}"]]
