"""Reads from MySQL and MariaDB."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import cached_property
from typing import Any

import pyarrow as pa
import pymysql
from pymysql.constants import ER
from pymysql.cursors import SSCursor

from headrace.connectors.database.checksums import SummingSnapshot
from headrace.connectors.database.columns import SqlColumn
from headrace.connectors.database.names import SourceQuery, TableName, no_table, pick
from headrace.connectors.database.overrides import by_column
from headrace.connectors.database.ranges import KeyPart
from headrace.connectors.database.select import Batches, Statement
from headrace.connectors.database.source import DatabaseSource, SourceRelation
from headrace.connectors.database.text import convert, parse
from headrace.connectors.mysql.checksums import row_hash, sums
from headrace.connectors.mysql.connection import MySQLConnection
from headrace.connectors.mysql.dialect import MySQLDialect
from headrace.connectors.mysql.engines import WITH_SNAPSHOTS, without_snapshots
from headrace.connectors.mysql.server import MySQLServer, explain
from headrace.connectors.mysql.types import MySQLColumn, column_of, quoted
from headrace.contract import ScanPlan
from headrace.errors import Code, ProjectError

_LARGEST_SORT_BUFFER = 2**30
_PACKET_HEADER = 16
_DENIED = (ER.TABLEACCESS_DENIED_ERROR, ER.COLUMNACCESS_DENIED_ERROR, ER.DBACCESS_DENIED_ERROR)
_PASSING = (0, ER.SERVER_SHUTDOWN, ER.QUERY_INTERRUPTED, ER.TABLE_DEF_CHANGED)
_TIMED_OUT = (1969, 3024)
"""MariaDB's and MySQL's numbers for a statement that ran past its time limit."""
_TABLES = (
    "SELECT table_schema, table_name FROM information_schema.tables "
    "WHERE table_schema NOT IN ('information_schema', 'performance_schema', 'mysql', 'sys')"
)
_KEY = "SELECT column_name FROM information_schema.statistics WHERE {} AND index_name = 'PRIMARY' ORDER BY seq_in_index"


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
            for batch in statement.batches(cursor.fetchall_unbuffered(), _array):
                self.meter.bytes_read = self.connection.bytes_received
                yield batch
            self._cursor = None
        finally:
            self.meter.bytes_read = self.connection.bytes_received
            self.stop()

    def begin(self, track_commits: bool) -> None:
        connection, source, sql = self.connection, self.source, self.relation.sql
        connection.rows("START TRANSACTION WITH CONSISTENT SNAPSHOT")
        is_query = isinstance(source.subject, SourceQuery)
        fields = connection.fields("*", sql) if is_query else _table_fields(connection, sql)
        columns = [column_of(field) for field in fields]
        source.check_unchanged({c.name: c.declared for c in columns}, [c.name for c in columns if not c.required])
        [(now, seconds, packet)] = connection.rows("SELECT now(6), unix_timestamp(now(6)), @@max_allowed_packet")
        self.longest_statement = int(packet) - _PACKET_HEADER
        try:
            connection.rows(f"SET timestamp = {float(seconds):.6f}")
            self.clock = datetime.fromisoformat(now).replace(tzinfo=UTC)
        except pymysql.MySQLError as error:
            # MariaDB's secure_timestamp forbids it. now() is then the time of each statement, and there is no clock.
            if _number(error) not in (ER.SPECIFIC_ACCESS_DENIED_ERROR, 1290):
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
                if _number(error) != ER.OUT_OF_SORTMEMORY:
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


class MySQLSource(DatabaseSource[MySQLColumn]):
    """A table, view or query of MySQL as a source."""

    dialect = "mysql"
    speaks = MySQLDialect
    snapshot_class = MySQLSnapshot
    driver_errors = (pymysql.MySQLError,)

    def __init__(self, server: MySQLServer, subject: TableName | SourceQuery, types: Mapping[str, pa.DataType]) -> None:
        if isinstance(subject, TableName) and subject.namespace is None:
            message = f"Neither the catalog nor the source says which database '{subject}' is in."
            raise ProjectError(Code.BAD_SETTING, message, "Set the catalog's 'database', or write DATABASE.TABLE.")
        super().__init__(server, subject, types)
        self._engine: str | None = None
        """The storage engine of a table; None for a view or a query."""

    def describe(self, *, sample: bool) -> SourceRelation[MySQLColumn]:
        with self.looking() as connection:
            sql, fields = self._find(connection)
            key: tuple[str, ...] = ()
            if isinstance(self.subject, TableName):
                # The fields of a table have its exact name.
                schema, table = fields[0].db.hex(), fields[0].table_name.encode().hex()
                names = f"table_schema = _utf8mb4 x'{schema}' AND table_name = _utf8mb4 x'{table}'"
                engine = f"SELECT engine FROM information_schema.tables WHERE {names} AND table_type <> 'VIEW'"
                self._engine = next((name for (name,) in connection.rows(engine)), None)
                self.uses_whole_database = self._engine is None
                # The key of a MERGE table does not hold across its parts.
                if self._engine and self._engine.upper() != "MRG_MYISAM":
                    key = tuple(name for (name,) in connection.rows(_KEY.format(names)))
        types = by_column(self.types, (field.name for field in fields))
        return SourceRelation(sql, tuple(column_of(field, types.get(field.name)) for field in fields), key)

    @cached_property
    def checksum_obstacle(self) -> str | None:  # type: ignore[override]
        found = None
        if self._engine is None:
            with self.looking() as connection:
                found = without_snapshots(connection, self.relation.sql, self.store.namespace)
        elif self._engine not in WITH_SNAPSHOTS:
            found = str(self.subject), self._engine
        return f"{found[0]} is stored by {found[1]}, so its rows may change within a snapshot" if found else None

    def estimate(self, plan: ScanPlan) -> int | None:
        """Ask the planner about a table or view. Explaining a query could run its derived tables."""
        if isinstance(self.subject, SourceQuery):
            return None
        with self.looking() as connection:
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
        return max((int(text.split()[0]) for text in shown), default=None)

    def diagnose(self, error: pymysql.MySQLError, connection: MySQLConnection) -> tuple[Code, str, str]:
        number, cause = _number(error), explain(error)
        if number == ER.LOCK_WAIT_TIMEOUT:
            return Code.READ_FAILED, f"{connection.watch.lock_failure()}.", "SHOW PROCESSLIST lists the sessions."
        if number in _TIMED_OUT:
            return Code.READ_FAILED, cause, "Raise the catalog's 'statement_timeout'."
        if number in _DENIED:
            return Code.READ_FAILED, cause, "Check its name, and ask for SELECT on it."
        if number in _PASSING or 2000 <= number < 3000:
            return Code.READ_FAILED, cause, "Check the server, and run again."
        return Code.QUERY_FAILED, cause, "A 'query' and a native filter are in MySQL's own SQL, and can only read."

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
            raise no_table(subject, str(self.store), tables.values())
        return _sql(tables[found]), _table_fields(connection, _sql(tables[found]))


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


def _array(column: SqlColumn, values: Sequence[bytes | None]) -> pa.Array:
    raw = pa.array(values, pa.binary())
    if column.type == pa.binary():
        return raw
    texts = convert(column, raw, lambda part, _: part.cast(pa.string()))
    if column.type == pa.float32():
        # It is sent as the DOUBLE that equals it.
        return convert(column, texts, lambda part, _: parse(part, pa.float64())).cast(column.type)
    return convert(column, texts)
