"""A connection that writes. To it, a warning of the server is an error."""

import time
from functools import cached_property
from typing import Any

import pymysql
from pymysql.constants import COMMAND, ER, FIELD_TYPE

from headrace.connectors.mysql.connection import MySQLConnection

_FACTS = """
SHOW SESSION VARIABLES WHERE Variable_name IN ('max_allowed_packet', 'local_infile', 'lower_case_table_names',
  'sql_require_primary_key', 'innodb_force_primary_key')
"""
_INTEGERS = (FIELD_TYPE.TINY, FIELD_TYPE.SHORT, FIELD_TYPE.INT24, FIELD_TYPE.LONG, FIELD_TYPE.LONGLONG)
_HARMLESS = (1592,)
"""The note that a statement is unsafe for a binary log of statements."""
_SKIPPED = (ER.LOCK_WAIT_TIMEOUT, 1684)
"""The warnings that `information_schema` has left out a table."""
_PAUSE = 0.05
_LOCAL_DATA_BYTES = 16 << 10


class WritingSession:
    """Runs a sink's statements on a connection from `MySQLServer.connect(writes=True)`."""

    def __init__(self, connection: MySQLConnection) -> None:
        self.connection = connection
        self.is_mariadb = "MariaDB" in connection.driver.get_server_info()

    @cached_property
    def _facts(self) -> dict[str, str]:
        return dict(self.query(_FACTS))

    @property
    def max_allowed_packet(self) -> int:
        return int(self._facts["max_allowed_packet"])

    @property
    def takes_local_data(self) -> bool:
        return self._facts["local_infile"] == "ON"

    @property
    def lowers_table_names(self) -> bool:
        return self._facts["lower_case_table_names"] == "1"

    @property
    def requires_primary_key(self) -> bool:
        return "ON" in (self._facts.get("sql_require_primary_key"), self._facts.get("innodb_force_primary_key"))

    def query(self, sql: str) -> list[tuple[Any, ...]]:
        """Return rows of integers, texts and NULLs."""
        with self.connection.driver.cursor() as cursor:
            cursor.execute(sql)
            readers = [int if column[1] in _INTEGERS else _text for column in cursor.description or ()]
            return [
                tuple(None if value is None else read(value) for read, value in zip(readers, row, strict=True))
                for row in cursor.fetchall()
            ]

    def query_catalog(self, sql: str) -> list[tuple[Any, ...]]:
        """Return the distinct rows of a query of `information_schema`.

        MariaDB leaves out a table that DDL has locked, and only warns. So it is asked until it has shown each once.
        """
        deadline = time.monotonic() + self.connection.watch.limits.lock_timeout
        rows, unseen = self.query(sql), self._skipped()
        while unseen:
            if time.monotonic() > deadline:
                raise pymysql.OperationalError(ER.LOCK_WAIT_TIMEOUT, min(unseen))
            time.sleep(_PAUSE)
            rows += self.query(sql)
            unseen &= self._skipped()
        return list(dict.fromkeys(rows))

    def _skipped(self) -> set[str]:
        """Return the warnings for tables that were left out. Nothing is attached to our own."""
        shown = self.query("SHOW WARNINGS LIMIT 65535")
        return {message for _, number, message in shown if number in _SKIPPED and "'_headrace_" not in message}

    def execute(self, sql: str | bytes) -> int:
        """Run a statement whose warnings say nothing of values. Returns the number of rows that it found."""
        return int(self.connection.driver.query(sql))

    def write(self, sql: str | bytes) -> int:
        """Run a statement that stores values, and raise its first warning. Returns the number of rows that it found."""
        count = self.execute(sql)
        self._raise_warnings(self.connection.driver._result.warning_count)
        return count

    def load_data(self, sql: str, data: bytes) -> int:
        """Run LOAD DATA LOCAL, and answer with `data` whichever file the server names. The driver opens none."""
        driver = self.connection.driver
        driver._execute_command(COMMAND.COM_QUERY, sql)
        if not driver._read_packet().is_load_local_packet():
            raise pymysql.OperationalError(ER.UNKNOWN_ERROR, "the server did not ask for the rows of LOAD DATA LOCAL")
        size = min(_LOCAL_DATA_BYTES, self.max_allowed_packet // 2)
        for start in range(0, len(data), size):
            driver.write_packet(data[start : start + size])
        driver.write_packet(b"")
        answer = driver._read_ok_packet()
        self._raise_warnings(answer.warning_count)
        return int(answer.affected_rows)

    def _raise_warnings(self, count: int) -> None:
        if not count:
            return
        shown = self.query("SHOW WARNINGS LIMIT 65535")
        for _, number, message in shown:
            if number not in _HARMLESS:
                raise pymysql.DataError(number, message)
        if len(shown) < count:
            raise pymysql.DataError(ER.WARN_DATA_TRUNCATED, "the server has warnings, and max_error_count hides them")


def _text(value: bytes) -> str:
    return value.decode(errors="replace")


def literal(text: str) -> str:
    """Quote text for a writing session, in which a backslash escapes."""
    return "'" + text.replace("\\", "\\\\").replace("'", "''").replace("\0", "\\0") + "'"
