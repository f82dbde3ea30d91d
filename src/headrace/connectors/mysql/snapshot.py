"""A transaction that reads from MySQL or MariaDB."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import pymysql
from pymysql.constants import ER
from pymysql.cursors import SSCursor

from headrace.connectors.database.checksums import SummingSnapshot
from headrace.connectors.database.names import SourceQuery
from headrace.connectors.database.ranges import KeyPart
from headrace.connectors.database.select import Batches, Statement
from headrace.connectors.mysql.catalog import MySQLRelation, table_fields
from headrace.connectors.mysql.checksums import row_hash, sums
from headrace.connectors.mysql.connection import MySQLConnection
from headrace.connectors.mysql.result import read_result
from headrace.connectors.mysql.server import number_of
from headrace.connectors.mysql.types import MySQLColumn, column_of

_LARGEST_SORT_BUFFER = 2**30
_PACKET_HEADER = 16
_START = "SELECT now(6), unix_timestamp(now(6)), @@max_allowed_packet"


class MySQLSnapshot(SummingSnapshot[MySQLColumn]):
    """A transaction with a consistent snapshot, and a clock that stands still."""

    connection: MySQLConnection
    random = "RAND()"
    _cursor: Any = None
    """Set while the server may still be running a statement or sending its rows."""

    def run(self, statement: Statement) -> Batches:
        self.stop()
        if "@" in statement.sql:
            # A user variable that it sets would reach the next table's query.
            self.connection.is_reusable = False
        cursor = self._cursor = self.connection.driver.cursor(SSCursor)
        try:
            self.raise_if_cancelled()
            self._execute(cursor, statement.sql)
            for batch in read_result(self.connection, statement):
                self.meter.bytes_read = self.connection.bytes_received
                yield batch
            self._cursor = None
        finally:
            self.meter.bytes_read = self.connection.bytes_received
            self.stop()

    def begin(self, track_commits: bool) -> None:
        """Take the snapshot. A table is locked first, as one that is renamed into its place later may look empty.

        Describing its columns locks it, and reading a row then takes the snapshot. A view's first row may take long.
        """
        assert isinstance(self.relation, MySQLRelation)
        locks_first = self.relation.has_snapshots
        self.connection.rows("START TRANSACTION" if locks_first else "START TRANSACTION WITH CONSISTENT SNAPSHOT")
        self.begin_inside(reads_a_row=locks_first)

    def begin_inside(self, *, reads_a_row: bool) -> None:
        """Check the columns and stop the clock, in a transaction that is open."""
        connection, source, sql = self.connection, self.source, self.relation.sql
        is_query = isinstance(source.subject, SourceQuery)
        fields = connection.fields("*", sql) if is_query else table_fields(connection, sql)
        columns = [column_of(field) for field in fields]
        source.check_unchanged({c.name: c.declared for c in columns}, [c.name for c in columns if not c.required])
        row = f"(SELECT 1 FROM {sql} LIMIT 1)" if reads_a_row else "1"
        [(now, seconds, packet, _)] = connection.rows(f"{_START}, {row}")
        self.longest_statement = int(packet) - _PACKET_HEADER
        try:
            connection.rows(f"SET timestamp = {float(seconds):.6f}")
            self.clock = datetime.fromisoformat(now).replace(tzinfo=UTC)
        except pymysql.MySQLError as error:
            # MariaDB's secure_timestamp forbids it. now() is then the time of each statement, and there is no clock.
            if number_of(error) not in (ER.SPECIFIC_ACCESS_DENIED_ERROR, 1290):
                raise

    def row_hash(self, columns: Sequence[MySQLColumn]) -> str:
        return row_hash(columns)

    def sums(self, rows: str, key: Sequence[KeyPart]) -> str:
        return sums(rows, key)

    def _execute(self, cursor: Any, sql: str) -> None:
        """Run a statement, with a larger sort buffer if MySQL finds it too small. That fails before any row is sent."""
        while True:
            try:
                cursor.execute(sql)
                return
            except pymysql.MySQLError as error:
                if number_of(error) != ER.OUT_OF_SORTMEMORY:
                    raise
                [(size,)] = self.connection.rows("SELECT @@sort_buffer_size")
                if int(size) >= _LARGEST_SORT_BUFFER:
                    raise
                self.connection.is_reusable = False
                self.connection.set({"sort_buffer_size": min(16 * int(size), _LARGEST_SORT_BUFFER)})

    def stop(self) -> None:
        if self._cursor is None:
            return
        result = self.connection.driver._result
        if result and result.unbuffered_active and self.connection.driver.open:
            self.source.store.kill(self.connection)
            with suppress(pymysql.MySQLError):
                self._cursor.close()
        if result:
            result.unbuffered_active = False
        self._cursor.connection = self._cursor = None
