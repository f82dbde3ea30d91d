"""What the server says of a table whose rows are looked for in the binlog, and of those that cascade into it."""

import re
from typing import NamedTuple

import pymysql
from pymysql.constants import ER

from headrace.classes import dataclass
from headrace.connectors.mysql.catalog import DENIED
from headrace.connectors.mysql.connection import MySQLConnection
from headrace.connectors.mysql.server import number_of
from headrace.connectors.mysql.types import quoted

Name = tuple[str, str]

_NAME = r'`(?:[^`]|``)+`|"(?:[^"]|"")+"|[^\s`".,()]+'
_RULE = "(CASCADE|SET NULL|SET DEFAULT|RESTRICT|NO ACTION)"
_FOREIGN_KEY = re.compile(
    rf"^  CONSTRAINT (?:{_NAME}) FOREIGN KEY \(.*?\) REFERENCES (?:({_NAME})\.)?({_NAME}) \((.*?)\)"
    rf"(?: ON DELETE {_RULE})?(?: ON UPDATE {_RULE})?,?$",
    re.M | re.S,
)
_PASSIVE = ("", "RESTRICT", "NO ACTION")
_VOLATILE = re.compile(
    r"GENERATED ALWAYS AS .*\b((cur(date|time|rent_\w+)|now|sysdate|utc_\w+|rand\w*|uuid\w*|sys_guid|\w*user|database"
    r"|connection_id|version|encrypt)\(|unix_timestamp\(\)).* VIRTUAL"
)


class Column(NamedTuple):
    """A column, as SHOW COLUMNS has it."""

    name: str
    declared: str
    charset: str
    is_virtual: bool


class ForeignKey(NamedTuple):
    """A foreign key, as seen from the table that has it."""

    parent: Name
    columns: tuple[str, ...]
    """Of the parent."""
    on_delete: str
    on_update: str


class Cascade(NamedTuple):
    """A change of another table's row that the server may carry on with no entry in the binlog."""

    table: Name
    columns: tuple[str, ...]
    """An update of one of these sets it off. With none, a delete does."""


@dataclass(frozen=True)
class Table:
    """A table's definition. One that does not exist has no columns."""

    columns: tuple[Column, ...] = ()
    foreign_keys: tuple[ForeignKey, ...] = ()
    obstacle: str | None = None
    """Why rows of it may change with no entry in the binlog, as a clause that follows "as"."""
    is_hidden: bool = False

    def place_of(self, name: str) -> int | None:
        return next((place for place, c in enumerate(self.columns) if c.name.lower() == name.lower()), None)


def describe(connection: MySQLConnection, name: Name) -> Table:
    """Ask for a table's definition. MariaDB's catalog would hide its foreign keys from a user who may only read."""
    table = ".".join(map(quoted, name))
    try:
        sql = connection.rows(f"SHOW CREATE TABLE {table}")[0][1]
        shown = connection.rows(f"SHOW FULL COLUMNS FROM {table}")
    except pymysql.MySQLError as error:
        if number_of(error) in (ER.NO_SUCH_TABLE, ER.BAD_DB_ERROR):
            return Table()
        if number_of(error) not in DENIED:
            raise
        reason = f"the foreign keys of {'.'.join(name)} are hidden from a user without SELECT on all of it"
        return Table(obstacle=reason, is_hidden=True)
    columns = (Column(row[0], row[1], row[2].partition("_")[0], "VIRTUAL" in row[6]) for row in shown)
    keys = tuple(
        ForeignKey(
            (_unquoted(database) or name[0], _unquoted(parent)),
            tuple(map(_unquoted, re.findall(_NAME, referenced))),
            *rules,
        )
        for database, parent, referenced, *rules in _FOREIGN_KEY.findall(sql)
    )
    obstacle = None
    if re.search(r"^\).* WITH SYSTEM VERSIONING", sql, re.M):
        obstacle = f"{'.'.join(name)} is system-versioned"
    elif len(keys) != len(re.findall(r"^  CONSTRAINT .* FOREIGN KEY ", sql, re.M)):
        obstacle = f"a foreign key of {'.'.join(name)} has an unknown form"
    elif _VOLATILE.search(sql):
        obstacle = f"a virtual column of {'.'.join(name)} can change by itself"
    return Table(tuple(columns), keys, obstacle)


def rows_estimated(connection: MySQLConnection, name: Name) -> int | None:
    database, table = (f"_utf8mb4 x'{part.encode().hex()}'" for part in name)
    sql = f"SELECT table_rows FROM information_schema.tables WHERE table_schema = {database} AND table_name = {table}"
    return next((int(rows) for (rows,) in connection.rows(sql) if rows), None)


class Tables(dict[Name, Table]):
    """The definitions of tables, each of which is asked for once."""

    def load(self, connection: MySQLConnection, name: Name) -> Table:
        if name not in self:
            self[name] = describe(connection, name)
        return self[name]

    def cascades_into(self, connection: MySQLConnection, name: Name) -> list[Cascade]:
        """Return the changes that may reach a table by foreign keys, also through other tables."""
        found: list[Cascade] = []
        # Each is a table, and whether it matters that its rows are deleted, or else that they are updated.
        waiting = [(name, True), (name, False)]
        while waiting:
            child, by_delete = waiting.pop()
            for key in self.load(connection, child).foreign_keys:
                causes = []
                if key.on_delete not in _PASSIVE and (key.on_delete == "CASCADE") == by_delete:
                    causes.append(Cascade(key.parent, ()))
                if key.on_update not in _PASSIVE and not by_delete:
                    causes.append(Cascade(key.parent, key.columns))
                for cause in causes:
                    if cause not in found:
                        found.append(cause)
                        waiting.append((cause.table, not cause.columns))
        return found


def _unquoted(name: str) -> str:
    return name[1:-1].replace(name[0] * 2, name[0]) if name.startswith(("`", '"')) else name
