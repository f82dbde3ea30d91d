"""Sums up many small tables in one message."""

from collections.abc import Sequence

from headrace.connectors.postgres.checksums import row_hash
from headrace.connectors.postgres.connection import PostgresConnection
from headrace.connectors.postgres.rewrites import ALTERED
from headrace.connectors.postgres.snapshot import PostgresRelation
from headrace.connectors.postgres.source import PostgresSource
from headrace.contract import Checksum, ScanRequest, Source

_MOST_BYTES = 4 * 2**20
"""A table that has changed is summed up again by its job, so only a small one is worth it."""
_TOTAL = f"""SELECT CASE WHEN pg_table_size({{oid}}) <= {_MOST_BYTES}
THEN (SELECT count(*) || ' ' || coalesce(sum({{hash}}), 0) {{rows}}) END"""


def totals(connection: PostgresConnection, reads: Sequence[tuple[Source, ScanRequest]]) -> list[Checksum | None]:
    """Sum up the tables in a transaction that has imported its snapshot. It fails rather than wait for a lock."""
    connection.defer("SET LOCAL lock_timeout = 1")
    queries = [_total(source, request) for source, request in reads]
    replies = [connection.ask(sql) if sql else [(None,)] for sql in queries]
    if list(connection.ask(ALTERED)):
        return [None] * len(reads)
    return [_checksum(text) if text else None for ((text,),) in replies]


def _total(source: Source, request: ScanRequest) -> str | None:
    """Return the query for an ordinary table, whose rows depend on no other."""
    assert isinstance(source, PostgresSource)
    assert isinstance(source.relation, PostgresRelation)
    table = source.relation.table
    if not (table and table.stands_alone) or request.native_filter:
        return None
    columns = {column.name: column for column in source.relation.columns}
    hashed = row_hash([columns[name] for name in request.columns])
    return _TOTAL.format(oid=table.oid, hash=hashed, rows=source.select(request).passing)


def _checksum(text: str) -> Checksum:
    rows, total = map(int, text.split())
    return Checksum(rows, total % 2**64)
