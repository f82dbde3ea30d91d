"""What the server says of a sink's table, and the parts of it that are Headrace's own."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from headrace.connectors.mysql.declarations import MySQLSinkColumn, index_parts, sink_column
from headrace.connectors.mysql.session import WritingSession, literal
from headrace.sql.quoting import quote_name, quote_names

OWN_INDEX = "_headrace_key"
"""The index by which rows are found in a table whose key is no primary key."""
ROW = "_headrace_row"
"""An invisible primary key, on a server that takes no table without one."""
ROW_KEY = f"{ROW} bigint unsigned NOT NULL AUTO_INCREMENT INVISIBLE PRIMARY KEY"

_OWN = "Headrace"
_MARKER = re.compile(r" ?\[headrace ([0-9a-f]{16})\]")
_COMMENT = re.compile(r"^\) .*? COMMENT='((?:[^'\\]|''|\\.)*)'", re.M)
_BARE_OPTIONS = re.compile(
    r'\)( /\*!50100 TABLESPACE "innodb_\w+" \*/)? ENGINE=InnoDB( AUTO_INCREMENT=\d+)? DEFAULT CHARSET=\w+'
    rf"( COLLATE=\w+)?( COMMENT='{_MARKER.pattern}')?"
)
_TYPE_SUFFIX = re.compile(r"( CHARACTER SET \w+)?( COLLATE \w+)?")


class _Index(NamedTuple):
    columns: list[str]
    """An expression has no name."""
    is_unique: bool
    is_searched: bool


class Definition:
    """A table as it is defined now."""

    def __init__(self, session: WritingSession, table: str) -> None:
        self._session = session
        self._table = table
        self._sql: str = session.query(f"SHOW CREATE TABLE {table}")[0][1]
        comment = found[1] if (found := _COMMENT.search(self._sql)) else ""
        self.marker = found[1] if (found := _MARKER.search(comment)) else ""
        self.comment = _MARKER.sub("", comment)
        """The owner's part of the table's comment, as SQL spells it between quotes."""

    @cached_property
    def _shown(self) -> dict[str, tuple[str, ...]]:
        return {row[0]: row[1:] for row in self._session.query(f"SHOW FULL COLUMNS FROM {self._table}")}

    @cached_property
    def row_key(self) -> str | None:
        """The invisible column that numbers the rows, which we or the server have added as a primary key."""
        hidden = (name for name, (*_, extra, _, _) in self._shown.items() if "INVISIBLE" in extra)
        return next((name for name in hidden if name in (ROW, "my_row_id")), None)

    @cached_property
    def columns(self) -> list[MySQLSinkColumn]:
        return [self._column(name) for name in self._shown if name != self.row_key]

    @cached_property
    def _indexes(self) -> dict[str, _Index]:
        found: dict[str, _Index] = {}
        for row in self._session.query(f"SHOW INDEX FROM {self._table}"):
            # MariaDB says whether the optimizer ignores it, and MySQL whether it sees it.
            is_off = row[13:14] == (("YES",) if self._session.is_mariadb else ("NO",))
            index = found.setdefault(row[2], _Index([], not int(row[1]), row[10] == "BTREE" and not is_off))
            index.columns.append(row[4] or "")
        return {name: index for name, index in found.items() if index.columns != [self.row_key]}

    def index(self, name: str) -> list[str]:
        """Return the columns of an index, which may not exist."""
        return self._indexes[name].columns if name in self._indexes else []

    def unique_keys(self) -> list[list[str]]:
        return [index.columns for index in self._indexes.values() if index.is_unique]

    def index_for(self, key: Sequence[str]) -> str | None:
        """Return an index that starts with these columns, or a unique one on some of them."""
        for name, (columns, is_unique, is_searched) in self._indexes.items():
            if key and is_searched and ({*columns[: len(key)]} == {*key} or (is_unique and {*columns} <= {*key})):
                return name
        return None

    def is_indexed(self, name: str) -> bool:
        """Return whether an index other than OWN_INDEX has the column."""
        return any(name in index.columns for called, index in self._indexes.items() if called != OWN_INDEX)

    @property
    def has_own_key(self) -> bool:
        return re.search(rf"^  PRIMARY KEY .* COMMENT '{_OWN}',?$", self._sql, re.M) is not None

    @property
    def has_foreign_key(self) -> bool:
        return " FOREIGN KEY (" in self._sql

    @property
    def is_versioned(self) -> bool:
        return re.search(r"^\) .* WITH SYSTEM VERSIONING", self._sql, re.M) is not None

    @property
    def next_number(self) -> int | None:
        found = re.search(r"^\) .*? AUTO_INCREMENT=(\d+)", self._sql, re.M)
        return int(found[1]) if found else None

    def attributes(self, name: str) -> str:
        """Return what follows the type in a column's definition, such as NOT NULL and its default."""
        rest = self._line(name).removeprefix(self._shown[name][0])
        rest = _TYPE_SUFFIX.sub("", rest, count=1).replace(f" {_json_check(name)}", "")
        return re.sub(rf" COMMENT '{_OWN}: \w+'$", "", rest)

    def is_bare(self, key: Sequence[str]) -> bool:
        """Return whether the table has nothing but names and types, the primary key `key`, and what is our own."""
        *lines, options = self._sql.split("\n")
        own = (f"  KEY {quote_name(OWN_INDEX)} ", *(["  PRIMARY KEY "] if key or self.row_key else []))
        others = [line for line in lines[1 + len(self._shown) :] if not line.startswith(own)]
        plain = ("", " NULL", " DEFAULT NULL", " NULL DEFAULT NULL")
        return (
            not others
            and _BARE_OPTIONS.fullmatch(options) is not None
            and all(self.attributes(c.name) in ((" NOT NULL",) if c.name in key else plain) for c in self.columns)
        )

    def _line(self, name: str) -> str:
        return self._sql.partition(f"\n  {quote_name(name)} ")[2].partition("\n")[0].removesuffix(",")

    def _column(self, name: str) -> MySQLSinkColumn:
        declared, collation, nullable, _, default, extra, _, comment = self._shown[name]
        column = sink_column(name, "json" if _json_check(name) in self._line(name) else declared, collation or "")
        if comment.startswith(f"{_OWN}: ") and column.family in ("varchar", "varbinary"):
            column = replace(sink_column(name, comment.split()[1], column.collation), key_length=column.length)
        generated = re.search("(VIRTUAL|STORED) GENERATED", extra) is not None
        counts = "auto_increment" in extra
        return replace(
            column,
            required=nullable == "NO",
            has_default=default is not None or generated or counts,
            generated=generated,
            replaces_null=counts or (nullable == "NO" and column.family == "timestamp"),
        )


def marker_option(marker: str, comment: str = "") -> str:
    """Return the table's comment with the marker. It stays through ALTER TABLE, a dump and a restore."""
    return f"COMMENT='{comment}{' ' if comment else ''}[headrace {marker}]'"


def key_column(column: MySQLSinkColumn) -> str:
    """Return the definition of a column of our primary key. A comment has the type that it has without the key."""
    comment = f" COMMENT {literal(f'{_OWN}: {column.declared}')}" if column.key_length else ""
    return f"{column.sql()} {column.stored_as} NOT NULL{comment}"


def primary_key_clause(key: Sequence[MySQLSinkColumn]) -> str:
    return f"PRIMARY KEY ({quote_names(column.name for column in key)}) COMMENT '{_OWN}'"


def index_clauses(key: Sequence[MySQLSinkColumn]) -> list[str]:
    """Return the definition of OWN_INDEX, if the columns can have one."""
    return [f"KEY {OWN_INDEX} ({parts})"] if (parts := index_parts(key)) else []


def _json_check(name: str) -> str:
    """Return what makes a LONGTEXT of MariaDB its JSON."""
    return f"CHECK (json_valid({quote_name(name)}))"
