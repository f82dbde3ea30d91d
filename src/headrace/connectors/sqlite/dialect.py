"""Filters in SQLite's SQL."""

import math
import sqlite3
from contextlib import closing
from datetime import date
from decimal import Decimal

import pyarrow as pa
import pyarrow.compute as pc

from headrace.connectors.database.dialect import Sql, SqlDialect, SqlFilter, constants, exactly, operator_of, unsaid
from headrace.connectors.sqlite.types import SQLiteColumn
from headrace.filters import Compare, In, Leaf, Like, all_of
from headrace.sql.logic import Tree
from headrace.sql.quoting import quote_text

_GLOB = str.maketrans({"%": "*", "_": "?", "*": "[*]", "?": "[?]", "[": "[[]"})
_LONGEST_PATTERN = 10_000
_SLACK = 3e-8
"""In days: SQLite's date functions round to a millisecond, and this is more than two."""


class SQLiteDialect(SqlDialect[SQLiteColumn]):
    """Writes filters in SQLite's SQL."""

    def leaf(self, leaf: Leaf, column: SQLiteColumn) -> SqlFilter:
        if isinstance(leaf, Like) and len(leaf.pattern) > _LONGEST_PATTERN:
            return unsaid("the pattern is longer than SQLite takes")
        if isinstance(leaf, Compare | In) and pa.types.is_timestamp(column.type):
            return _around(leaf, column)
        if isinstance(leaf, Compare) and pa.types.is_date(column.type) and leaf.operator != "<>":
            return _on_day(leaf, column.sql())
        as_reals = pa.types.is_decimal(column.type) and column.equated
        if isinstance(leaf, Compare | In) and as_reals and not all(map(_is_real, constants(leaf).to_pylist())):
            return unsaid("the constant has more digits than SQLite's numbers")
        return super().leaf(leaf, column)

    def literals(self, values: pa.Array) -> list[str]:
        if pa.types.is_boolean(values.type):
            return super().literals(values.cast(pa.int8()))
        if pa.types.is_floating(values.type) or pa.types.is_decimal(values.type):
            with closing(sqlite3.connect(":memory:")) as parser:
                return [_real(float(value), parser) for value in values.to_pylist()]
        return super().literals(values)

    def like(self, subject: str, pattern: str, negated: bool) -> str:
        """Spell LIKE as GLOB, since SQLite's LIKE ignores case."""
        return f"{subject} {'NOT ' if negated else ''}GLOB {quote_text(pattern.translate(_GLOB))}"


def _is_real(value: Decimal) -> bool:
    return abs(value) < 2**53 and Decimal(repr(float(value))) == value


def _real(value: float, parser: sqlite3.Connection) -> str:
    """Spell a double. Where SQLite would read its digits as the neighbouring one, use exact arithmetic."""
    if parser.execute("SELECT CAST(? AS REAL)", (repr(value),)).fetchone()[0] == value:
        return repr(value)
    fraction, exponent = math.frexp(value)
    whole, rest = divmod(abs(exponent - 53), 60)
    steps = "".join(f" {'*' if exponent > 53 else '/'} {2**bits}" for bits in [60] * whole + [rest])
    return f"(CAST({int(fraction * 2**53)} AS REAL){steps})"


def _on_day(leaf: Compare, subject: str) -> SqlFilter:
    """Compare a date by ranges of text, which cover a stored time of midnight, and which an index serves."""
    first, beyond = f"'{leaf.value}'", f"'{leaf.value}~'"
    if leaf.operator == "=":
        return SqlFilter(all_of([Sql(f"{subject} >= {first}"), Sql(f"{subject} < {beyond}")]))
    return exactly(f"{subject} {leaf.operator} {first if leaf.operator in ('>=', '<') else beyond}")


def _around(leaf: Compare | In, column: SQLiteColumn) -> SqlFilter:
    """Bound a timestamp by whole days in any zone, for an index, and then to within SQLite's precision."""
    doubt = f"SQLite keeps '{column.name}' as text in any of several spellings, and compares it only to a millisecond"
    if (operator := operator_of(leaf)) == "<>":
        return unsaid(doubt)
    subject = column.sql()
    extremes = pc.min_max(constants(leaf).cast(pa.timestamp("us"), safe=False))
    parts: list[Tree[Sql]] = []
    for sign, side, moment in ((">", -1, extremes["min"].as_py()), ("<", 1, extremes["max"].as_py())):
        if operator[0] not in (sign, "="):
            continue
        day = moment.toordinal() + (2 if side > 0 else -1)
        if 1 <= day <= date.max.toordinal():
            # Where SQLite cannot read the text, the row passes, and is judged when Headrace reads it.
            bound = f"julianday('{moment}') {'+' if side > 0 else '-'} {_SLACK}"
            parts.append(Sql(f"{subject} {sign}= '{date.fromordinal(day)}'"))
            parts.append(Sql(f"(julianday({subject}) {sign} {bound}) IS NOT 0"))
    return SqlFilter(all_of(parts), doubt)
