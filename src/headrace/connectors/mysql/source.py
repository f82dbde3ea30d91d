"""Reads from MySQL and MariaDB."""

from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime
from typing import Any

import pyarrow as pa
import pymysql
from pymysql.constants import ER
from pymysql.cursors import SSCursor

from headrace.connectors.database.names import SourceQuery, TableName, no_table, pick
from headrace.connectors.database.overrides import by_column
from headrace.connectors.database.select import Statement
from headrace.connectors.database.source import Batches, DatabaseSnapshot, DatabaseSource, SourceRelation
from headrace.connectors.mysql.connection import MySQLConnection
from headrace.connectors.mysql.decode import decode
from headrace.connectors.mysql.dialect import MySQLDialect
from headrace.connectors.mysql.server import MySQLServer, explain
from headrace.connectors.mysql.types import MySQLColumn, column_of, quoted
from headrace.contract import ScanPlan, Snapshot
from headrace.errors import Code, ProjectError, RunError

_LARGEST_SORT_BUFFER = 2**30
_DENIED = (ER.TABLEACCESS_DENIED_ERROR, ER.COLUMNACCESS_DENIED_ERROR, ER.DBACCESS_DENIED_ERROR)
_PASSING = (0, ER.SERVER_SHUTDOWN, ER.QUERY_INTERRUPTED, ER.TABLE_DEF_CHANGED)
_TIMED_OUT = (1969, 3024)
"""MariaDB's and MySQL's numbers for a statement that ran past its time limit."""
_TABLES = (
    "SELECT table_schema, table_name FROM information_schema.tables "
    "WHERE table_schema NOT IN ('information_schema', 'performance_schema', 'mysql', 'sys')"
)


class MySQLSource(DatabaseSource[MySQLColumn]):
    """A table, view or query of MySQL as a source."""

    dialect = "mysql"
    default_namespace = ""
    speaks = MySQLDialect

    def __init__(self, server: MySQLServer, subject: TableName | SourceQuery, types: Mapping[str, pa.DataType]) -> None:
        if isinstance(subject, TableName) and subject.namespace is None:
            message = f"Neither the catalog nor the source says which database '{subject}' is in."
            raise ProjectError(Code.BAD_SETTING, message, "Set the catalog's 'database', or write DATABASE.TABLE.")
        super().__init__(str(server), subject, types)
        self.server = server

    def describe(self, *, sample: bool) -> SourceRelation[MySQLColumn]:
        with closing(self.server.connect()) as connection, self.errors(connection):
            sql, fields = self._find(connection)
            self.uses_whole_database = not _is_table(connection, self.subject, fields)
        types = by_column(self.types, (field.name for field in fields))
        return SourceRelation(sql, tuple(column_of(field, types.get(field.name)) for field in fields))

    def estimate(self, plan: ScanPlan) -> int | None:
        """Ask the planner about a table or view. Explaining a query could run its derived tables."""
        if isinstance(self.subject, SourceQuery):
            return None
        with closing(self.server.connect()) as connection, self.errors(connection):
            try:
                steps = connection.rows(f"EXPLAIN FORMAT=TRADITIONAL {self.select(plan.request).rows()}")
            except pymysql.MySQLError as error:
                # Explaining a view takes privileges that reading it does not.
                if _number(error) not in (ER.VIEW_NO_EXPLAIN, *_DENIED):
                    raise
                return None
            names = [field.name for field in connection.driver._result.fields]
        shown = [str(step[names.index("rows")] or 0) for step in steps] if "rows" in names else []
        # Where one index narrows the rows of another, MariaDB says "120 (17%)".
        counts = [int(text.split()[0]) for text in shown]
        return max(counts, default=None)

    def open(self, *, track_commits: bool = False) -> Snapshot:
        return MySQLSnapshot(self)

    @contextmanager
    def errors(self, connection: MySQLConnection) -> Iterator[None]:
        try:
            yield
        except pymysql.MySQLError as error:
            is_locked = _number(error) == ER.LOCK_WAIT_TIMEOUT
            cause = f"{connection.watch.lock_failure()}." if is_locked else explain(error)
            message = f"Could not read {self.subject} from {self.server}: {cause}"
            if is_locked:
                raise RunError(Code.READ_FAILED, message, "SHOW PROCESSLIST lists the sessions.") from error
            if _number(error) in _TIMED_OUT:
                raise RunError(Code.READ_FAILED, message, "Raise the catalog's 'statement_timeout'.") from error
            if _number(error) in _DENIED:
                raise RunError(Code.READ_FAILED, message, "Check its name, and ask for SELECT on it.") from error
            if _number(error) in _PASSING or 2000 <= _number(error) < 3000:
                raise RunError(Code.READ_FAILED, message, "Check the server, and run again.") from error
            hint = "A 'query' and a native filter are in MySQL's own SQL, and can only read."
            raise RunError(Code.QUERY_FAILED, message, hint) from error

    def _find(self, connection: MySQLConnection) -> tuple[str, list[Any]]:
        """What follows FROM, and its columns."""
        subject = self.subject
        if isinstance(subject, SourceQuery):
            return subject.derived_table, connection.fields("*", subject.derived_table)
        try:
            return _sql(subject), _table_fields(connection, _sql(subject))
        except pymysql.MySQLError as error:
            if _number(error) not in (ER.NO_SUCH_TABLE, ER.BAD_DB_ERROR):
                raise
        tables = {str(name): name for name in (TableName(*row) for row in connection.rows(_TABLES))}
        if (found := pick(str(subject), tables)) is None:
            raise no_table(subject, str(self.server), tables.values())
        return _sql(tables[found]), _table_fields(connection, _sql(tables[found]))


class MySQLSnapshot(DatabaseSnapshot[MySQLColumn]):
    """A transaction with a consistent snapshot, and a clock that stands still."""

    source: MySQLSource

    def __init__(self, source: MySQLSource) -> None:
        super().__init__(source)
        relation = source.relation
        self._connection = source.server.connect()
        self._cursor: Any = None
        """Set while the server may still be running a statement or sending its rows."""
        try:
            with source.errors(self._connection):
                self._begin(relation.sql)
        except BaseException:
            self._connection.close()
            raise

    def run(self, statement: Statement) -> Batches:
        self._stop()
        if "@" in statement.sql:
            # A user variable that it sets would reach the next table's query.
            self._connection.is_reusable = False
        cursor = self._cursor = self._connection.driver.cursor(SSCursor)
        try:
            with self.source.errors(self._connection):
                self.raise_if_cancelled()
                self._execute(cursor, statement.sql)
                yield from decode(cursor.fetchall_unbuffered(), statement)
            self._cursor = None
        finally:
            self._stop()

    def interrupt(self) -> None:
        self._connection.watch.interrupt()

    def close(self) -> None:
        self._stop()
        self._connection.close()

    def _begin(self, sql: str) -> None:
        connection, source = self._connection, self.source
        connection.rows("START TRANSACTION WITH CONSISTENT SNAPSHOT")
        is_query = isinstance(source.subject, SourceQuery)
        fields = connection.fields("*", sql) if is_query else _table_fields(connection, sql)
        columns = [column_of(field) for field in fields]
        source.check_unchanged({c.name: c.declared for c in columns}, [c.name for c in columns if not c.required])
        [(now, seconds)] = connection.rows("SELECT now(6), unix_timestamp(now(6))")
        try:
            connection.rows(f"SET timestamp = {float(seconds):.6f}")
            self.clock = datetime.fromisoformat(now).replace(tzinfo=UTC)
        except pymysql.MySQLError as error:
            # MariaDB's secure_timestamp forbids it. now() is then the time of each statement, and there is no clock.
            if _number(error) not in (ER.SPECIFIC_ACCESS_DENIED_ERROR, 1290):
                raise

    def _execute(self, cursor: Any, sql: str) -> None:
        """Run a statement, with a larger sort buffer if MySQL finds it too small. That fails before any row is sent."""
        while True:
            try:
                cursor.execute(sql)
                return
            except pymysql.MySQLError as error:
                if _number(error) != ER.OUT_OF_SORTMEMORY:
                    raise
                [(size,)] = self._connection.rows("SELECT @@sort_buffer_size")
                if int(size) >= _LARGEST_SORT_BUFFER:
                    raise
                self._connection.is_reusable = False
                self._connection.set({"sort_buffer_size": min(16 * int(size), _LARGEST_SORT_BUFFER)})

    def _stop(self) -> None:
        """End a statement that was not read to its end. The transaction, and so the snapshot, goes on."""
        if self._cursor is None:
            return
        result = self._connection.driver._result
        if result and result.unbuffered_active and self._connection.driver.open:
            self.source.server.kill(self._connection)
            with suppress(pymysql.MySQLError):
                self._cursor.close()
        if result:
            result.unbuffered_active = False
        self._cursor.connection = self._cursor = None


def _is_table(connection: MySQLConnection, subject: TableName | SourceQuery, fields: list[Any]) -> bool:
    """Return whether the subject is a table, and no view or query. The `fields` of a table have its exact name."""
    if isinstance(subject, SourceQuery):
        return False
    schema, table = fields[0].db.hex(), fields[0].table_name.encode().hex()
    names = f"table_schema = _utf8mb4 x'{schema}' AND table_name = _utf8mb4 x'{table}'"
    return bool(connection.rows(f"SELECT 1 FROM information_schema.tables WHERE {names} AND table_type <> 'VIEW'"))


def _table_fields(connection: MySQLConnection, table: str) -> list[Any]:
    """Describe a table's columns. For a user with grants on only some of them, the table has just those."""
    try:
        return connection.fields("*", table)
    except pymysql.MySQLError as error:
        if _number(error) not in _DENIED:
            raise
        shown = connection.rows(f"SHOW FULL COLUMNS FROM {table}")
        names = [name for name, *_, extra, granted, _ in shown if "select" in granted and "INVISIBLE" not in extra]
        if not names:
            raise
    return connection.fields(", ".join(map(quoted, names)), table)


def _sql(name: TableName) -> str:
    return f"{quoted(name.namespace or '')}.{quoted(name.table)}"


def _number(error: pymysql.MySQLError) -> int:
    return error.args[0] if error.args and isinstance(error.args[0], int) else 0
