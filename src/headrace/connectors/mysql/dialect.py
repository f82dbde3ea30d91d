"""Filters in MySQL's SQL, spelled so that they mean the same under every sql_mode."""

import re
from dataclasses import replace
from functools import partial

import pyarrow as pa

from headrace.connectors.database.dialect import Sql, SqlDialect, SqlFilter, constants, exactly, operator_of
from headrace.connectors.mysql.types import AS_UTF8, MySQLColumn
from headrace.contract import SortKey
from headrace.filters import Compare, In, IsNull, Leaf, Like, all_of, map_leaves
from headrace.sql.constants import mysql_text

_PRINTABLE_ASCII = re.compile(r"[ -~]*")


class MySQLDialect(SqlDialect[MySQLColumn]):
    """Writes filters and sort keys in MySQL's SQL."""

    def leaf(self, leaf: Leaf, column: MySQLColumn) -> SqlFilter:
        if isinstance(leaf, IsNull) and not leaf.negated:
            # IS NULL is also true for 0000-00-00 in a NOT NULL column.
            return exactly(f"{column.sql()} <=> NULL")
        if isinstance(leaf, Like) and column.equated:
            return exactly(self.test(leaf, column.sql(f"{AS_UTF8} COLLATE utf8mb4_bin")))
        if isinstance(leaf, Compare | In) and (precision := column.precision) and column.equated:
            if isinstance(leaf, In) and pa.types.is_time(column.type):
                # MySQL compares the times of a list as text, so both sides need the same number of digits.
                column = replace(column, equated=f"CAST({column.equated} AS TIME(6))")
            said = partial(super().leaf, column=column)
            return SqlFilter(map_leaves(precision.restated(leaf), lambda part: said(part).tree))
        exact = super().leaf(leaf, column)
        if isinstance(leaf, Compare | In) and column.is_text and column.equated and _serves_an_index(leaf):
            return SqlFilter(all_of([Sql(self.test(leaf, column.sql())), exact.tree]))
        if isinstance(leaf, Compare) and column.in_ascii_order and column.ordered and (wider := _wider_range(leaf)):
            return SqlFilter(all_of([Sql(f"{column.sql()} {wider}"), exact.tree]))
        return exact

    def literals(self, values: pa.Array) -> list[str]:
        kind = values.type
        if pa.types.is_string(kind):
            return [mysql_text(value) for value in values.to_pylist()]
        if pa.types.is_binary(kind):
            return [f"X'{value.hex()}'" for value in values.to_pylist()]
        if pa.types.is_decimal(kind):
            return [format(value, "f") for value in values.to_pylist()]
        if pa.types.is_floating(kind):
            return [text if "e" in text else f"{text}e0" for text in map(repr, values.to_pylist())]
        if pa.types.is_temporal(kind):
            word = "DATE" if pa.types.is_date(kind) else "TIME" if pa.types.is_time(kind) else "TIMESTAMP"
            return [f"{word} '{text.removesuffix('Z')}'" for text in values.cast(pa.string()).to_pylist()]
        return super().literals(values)

    def like(self, subject: str, pattern: str, negated: bool) -> str:
        operator = "NOT LIKE" if negated else "LIKE"
        return f"{subject} {operator} {mysql_text(pattern.replace('!', '!!'))} ESCAPE '!'"

    def sort_key(self, subject: str, key: SortKey, column: MySQLColumn) -> str:
        """Spell a sort key without NULLS FIRST, which MySQL lacks: NULL is its least value."""
        ordering = f"{subject}{' DESC' if key.descending else ''}"
        if column.required or key.nulls_first != key.descending:
            return ordering
        return f"{subject} IS NULL{' DESC' if key.nulls_first else ''}, {ordering}"


def _wider_range(leaf: Compare) -> str | None:
    """Return a test that an index in ASCII's order serves, and that holds wherever the leaf's bytewise one does.

    Most binary collations pad with spaces, which puts 'a' after 'a' and a tab. So the constant's printable start is
    moved outward in its last character: a key that passes then differs from it before any padding could decide.
    """
    start = _PRINTABLE_ASCII.match(leaf.value.as_py())
    if not start or not (text := start[0].rstrip(" ~")) or leaf.operator in ("=", "<>"):
        return None
    operator, step = (">", -1) if leaf.operator in (">", ">=") else ("<", 1)
    return f"{operator} {mysql_text(text[:-1] + chr(ord(text[-1]) + step))}"


def _serves_an_index(leaf: Compare | In) -> bool:
    """Return whether the column's own equality may be added. A character outside its set would be an error."""
    return operator_of(leaf) == "=" and all(_PRINTABLE_ASCII.fullmatch(text) for text in constants(leaf).to_pylist())
