"""Reads from MySQL and MariaDB."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import pyarrow as pa
import pymysql
from pymysql.constants import ER

from headrace.connectors.database.names import SourceQuery, TableName, no_table, pick
from headrace.connectors.database.overrides import by_column
from headrace.connectors.database.source import DatabaseSource
from headrace.connectors.mysql.catalog import DENIED, MySQLRelation, describe_table, table_fields
from headrace.connectors.mysql.connection import MySQLConnection
from headrace.connectors.mysql.dialect import MySQLDialect
from headrace.connectors.mysql.engines import WITH_SNAPSHOTS, without_snapshots
from headrace.connectors.mysql.server import MySQLServer, explain, number_of
from headrace.connectors.mysql.snapshot import MySQLSnapshot
from headrace.connectors.mysql.types import MySQLColumn, column_of, quoted
from headrace.contract import ScanPlan
from headrace.errors import Code, ProjectError

_TABLES = (
    "SELECT table_schema, table_name FROM information_schema.tables "
    "WHERE table_schema NOT IN ('information_schema', 'performance_schema', 'mysql', 'sys')"
)
_PASSING = (0, ER.SERVER_SHUTDOWN, ER.QUERY_INTERRUPTED, ER.TABLE_DEF_CHANGED)
_TIMED_OUT = (1969, 3024)
"""MariaDB's and MySQL's numbers for a statement that ran past its time limit."""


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

    def describe(self, *, sample: bool) -> MySQLRelation:
        with self.looking() as connection:
            sql, fields = self._find(connection)
            types = by_column(self.types, (field.name for field in fields))
            relation = MySQLRelation(sql, tuple(column_of(field, types.get(field.name)) for field in fields))
            if isinstance(self.subject, TableName):
                # The fields of a table have its exact name.
                relation = describe_table(connection, relation, fields[0].db, fields[0].table_name.encode())
        self.uses_whole_database = relation.engine is None
        return relation

    @cached_property
    def checksum_obstacle(self) -> str | None:  # type: ignore[override]
        assert isinstance(self.relation, MySQLRelation)
        if engine := self.relation.engine:
            found = None if engine in WITH_SNAPSHOTS else (str(self.subject), engine)
        else:
            with self.looking() as connection:
                found = without_snapshots(connection, self.relation.sql, self.store.namespace)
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
                if number_of(error) not in (ER.VIEW_NO_EXPLAIN, *DENIED):
                    raise
                return None
            names = [field.name for field in connection.driver._result.fields]
        shown = [str(step[names.index("rows")] or 0) for step in steps] if "rows" in names else []
        # Where one index narrows the rows of another, MariaDB says "120 (17%)".
        return max((int(text.split()[0]) for text in shown), default=None)

    def diagnose(self, error: pymysql.MySQLError, connection: MySQLConnection) -> tuple[Code, str, str]:
        number, cause = number_of(error), explain(error)
        if number == ER.LOCK_WAIT_TIMEOUT:
            return Code.READ_FAILED, f"{connection.watch.lock_failure()}.", "SHOW PROCESSLIST lists the sessions."
        if number in _TIMED_OUT:
            return Code.READ_FAILED, cause, "Raise the catalog's 'statement_timeout'."
        if number in DENIED:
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
            return _sql(subject), table_fields(connection, _sql(subject))
        except pymysql.MySQLError as error:
            if number_of(error) not in (ER.NO_SUCH_TABLE, ER.BAD_DB_ERROR):
                raise
        tables = {str(name): name for name in (TableName(*row) for row in connection.rows(_TABLES))}
        if (found := pick(str(subject), tables)) is None:
            raise no_table(subject, str(self.store), tables.values())
        return _sql(tables[found]), table_fields(connection, _sql(tables[found]))


def _sql(name: TableName) -> str:
    return f"{quoted(name.namespace or '')}.{quoted(name.table)}"
