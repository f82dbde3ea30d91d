"""Reads from MySQL and MariaDB."""

from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime
from typing import Any

import pyarrow as pa
import pymysql
from pymysql.constants import ER
from pymysql.cursors import SSCursor

from headrace.connectors.mysql.decode import decode
from headrace.connectors.mysql.dialect import MySQLDialect
from headrace.connectors.mysql.server import Connection, Server, explain
from headrace.connectors.mysql.types import MySQLColumn, column_of, quoted
from headrace.connectors.shared.database.names import Query, TableName, location, no_table, pick
from headrace.connectors.shared.database.overrides import by_column
from headrace.connectors.shared.database.select import Statement
from headrace.connectors.shared.database.source import Batches, DatabaseSnapshot, DatabaseSource, Relation
from headrace.contract import ScanPlan, Snapshot
from headrace.errors import Code, ProjectError, RunError

_MOST_ROWS = 16_384
_BATCH_BYTES = 4 * 2**20
_DENIED = (ER.TABLEACCESS_DENIED_ERROR, ER.COLUMNACCESS_DENIED_ERROR, ER.DBACCESS_DENIED_ERROR)
_TABLES = (
    "SELECT table_schema, table_name FROM information_schema.tables "
    "WHERE table_schema NOT IN ('information_schema', 'performance_schema', 'mysql', 'sys')"
)


class MySQLSource(DatabaseSource[MySQLColumn]):
    dialect = "mysql"
    speaks = MySQLDialect

    def __init__(self, server: Server, subject: TableName | Query, types: Mapping[str, pa.DataType]) -> None:
        if isinstance(subject, TableName) and subject.namespace is None:
            message = f"Neither the catalog nor the source says which database '{subject}' is in."
            raise ProjectError(Code.BAD_SETTING, message, "Set the catalog's 'database', or write DATABASE.TABLE.")
        super().__init__(location(str(server), subject, ""), subject, types)
        self.server = server

    def describe(self, *, sample: bool) -> Relation[MySQLColumn]:
        with closing(self.server.connect()) as connection, self.errors():
            sql, fields = self._find(connection)
        types = by_column(self.types, (field.name for field in fields))
        return Relation(sql, tuple(column_of(field, types.get(field.name)) for field in fields))

    def estimate(self, plan: ScanPlan) -> int | None:
        """Only for a table or view: explaining a query can run its derived tables."""
        if isinstance(self.subject, Query):
            return None
        with closing(self.server.connect()) as connection, self.errors():
            steps = connection.rows(f"EXPLAIN {self.select(plan.request).rows()}")
            names = [field.name for field in connection.driver._result.fields]
        shown = [str(step[names.index("rows")] or 0) for step in steps] if "rows" in names else []
        # Where one index narrows the rows of another, MariaDB says "120 (17%)".
        counts = [int(text.split()[0]) for text in shown]
        return max(counts, default=None)

    def open(self, *, track_commits: bool = False) -> Snapshot:
        return MySQLSnapshot(self)

    @contextmanager
    def errors(self) -> Iterator[None]:
        try:
            yield
        except pymysql.MySQLError as error:
            message = f"Could not read {self.subject} from {self.server}: {explain(error)}"
            if _number(error) in _DENIED:
                raise RunError(Code.READ_FAILED, message, "Check its name, and ask for SELECT on it.") from error
            if _number(error) in (0, ER.SERVER_SHUTDOWN, ER.QUERY_INTERRUPTED) or 2000 <= _number(error) < 3000:
                raise RunError(Code.READ_FAILED, message, "Check the server, and run again.") from error
            hint = "A 'query' and a native filter are in MySQL's own SQL, and can only read."
            raise RunError(Code.QUERY_FAILED, message, hint) from error

    def _find(self, connection: Connection) -> tuple[str, list[Any]]:
        """What follows FROM, and its columns."""
        subject = self.subject
        if isinstance(subject, Query):
            return subject.derived_table, connection.fields(subject.derived_table)
        try:
            return _sql(subject), connection.fields(_sql(subject))
        except pymysql.MySQLError as error:
            if _number(error) not in (ER.NO_SUCH_TABLE, ER.BAD_DB_ERROR):
                raise
        tables = {str(name): name for name in (TableName(*row) for row in connection.rows(_TABLES))}
        if (found := pick(str(subject), tables)) is None:
            raise no_table(subject, str(self.server), tables.values())
        return _sql(tables[found]), connection.fields(_sql(tables[found]))


class MySQLSnapshot(DatabaseSnapshot[MySQLColumn]):
    source: MySQLSource

    def __init__(self, source: MySQLSource) -> None:
        super().__init__(source)
        self._connection = source.server.connect()
        self._cursor: Any = None
        """Set while the server may still be running a statement or sending its rows."""
        try:
            with source.errors():
                self._begin()
        except BaseException:
            self._connection.close()
            raise

    def fetch(self, statement: Statement) -> Batches:
        self._stop()
        cursor = self._cursor = self._connection.driver.cursor(SSCursor)
        try:
            with self.source.errors():
                self.raise_if_cancelled()
                cursor.execute(statement.sql)
                count = 64
                while rows := cursor.fetchmany(count):
                    batch = decode(rows, statement)
                    count = min(4 * count, _MOST_ROWS, 1 + _BATCH_BYTES * len(rows) // (1 + batch.nbytes))
                    yield batch
            self._cursor = None
        except RunError:
            self.raise_if_cancelled()
            raise
        finally:
            self._stop()
        # A killed statement may end with no error, as if it had found no more rows.
        self.raise_if_cancelled()

    def interrupt(self) -> None:
        """If the server cannot be told, it stops when this connection is closed."""
        if self._cursor is not None:
            with suppress(RunError, pymysql.MySQLError), closing(self.source.server.connect()) as other:
                other.rows(f"KILL QUERY {self._connection.driver.thread_id()}")

    def close(self) -> None:
        self._stop()
        self._connection.close()

    def _begin(self) -> None:
        connection, source = self._connection, self.source
        connection.rows("START TRANSACTION WITH CONSISTENT SNAPSHOT")
        fields = connection.fields(source.relation.sql)
        source.check_unchanged({field.name: column_of(field).declared for field in fields})
        [(now, seconds)] = connection.rows("SELECT now(6), unix_timestamp(now(6))")
        try:
            connection.rows(f"SET timestamp = {float(seconds):.6f}")
            self.clock = datetime.fromisoformat(now).replace(tzinfo=UTC)
        except pymysql.MySQLError as error:
            # MariaDB's secure_timestamp forbids it. now() is then the time of each statement, and there is no clock.
            if _number(error) not in (ER.SPECIFIC_ACCESS_DENIED_ERROR, 1290):
                raise

    def _stop(self) -> None:
        """End a statement that was not read to its end. The transaction, and so the snapshot, goes on."""
        if self._cursor is None:
            return
        result = self._connection.driver._result
        if result and result.unbuffered_active and self._connection.driver.open:
            self.interrupt()
            with suppress(pymysql.MySQLError):
                self._cursor.close()
        if result:
            result.unbuffered_active = False
        self._cursor.connection = self._cursor = None


def _sql(name: TableName) -> str:
    return f"{quoted(name.namespace or '')}.{quoted(name.table)}"


def _number(error: pymysql.MySQLError) -> int:
    return error.args[0] if error.args and isinstance(error.args[0], int) else 0
