"""The SQL with which PostgreSQL hashes rows, and sums up ranges of keys."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from headrace.connectors.database.columns import ITSELF
from headrace.connectors.database.ranges import KeyPart, binary_search, key_names
from headrace.connectors.postgres.dialect import PostgresDialect, array_constant
from headrace.connectors.postgres.types import PostgresColumn, spelled

_INTEGERS = ("smallint", "integer", "bigint")
_FIXED_WIDTH = ("date", "time without time zone", "timestamp without time zone", "timestamp with time zone")
_EXACT_IN_A_DOUBLE = 2**53

# The planner expects a group for each key, and would sort the table in one process. It knows nothing of the column of a
# UNION, expects few groups, and so has each worker hash its own rows. It drops the empty branch.
_SUMS = """SELECT r, count(*), to_hex((((sum(h) % {whole}) + {whole} + {half}) % {whole} - {half})::bigint) FROM (
SELECT {range} AS r, h FROM ({rows}) AS hashed UNION ALL SELECT * FROM (SELECT 0, 0::bigint WHERE false) AS nothing
) AS ranged GROUP BY r"""


def row_hash(columns: Sequence[PostgresColumn]) -> str:
    """Return SQL for a row's hash, which takes a third of the time of hashing the row's text.

    Each column is hashed with its own seed. The XOR of those is hashed again, or a sum could miss swapped values.
    """
    hashes = [f"coalesce({_column_hash(column, seed)}, 0)" for seed, column in enumerate(columns, 1)]
    return f"hashint4extended(0, {' # '.join(hashes)})"


def sums(rows: str, key: Sequence[KeyPart]) -> str:
    return _SUMS.format(range=_range(key), rows=rows, whole=2**64, half=2**63)


def _column_hash(column: PostgresColumn, seed: int) -> str:
    """Most of the server's own hashes will not do: they fold 64 bits into 32, or ignore a sign, a scale or padding."""
    kind, value = column.attribute.type.name, column.sql()
    if kind in _INTEGERS:
        # Only the second argument has 64 bits.
        return f"hashint4extended({seed}, {value})"
    if kind == "uuid":
        return f"uuid_hash_extended({value}, {seed})"
    if kind == "date" and column.type == pa.date32():
        # An infinite date cannot be subtracted from, nor read.
        days = f"hashint4extended({seed}, {value} - DATE '2000-01-01')"
        return f"CASE WHEN isfinite({value}) THEN {days} WHEN {value} IS NOT NULL THEN {seed} END"
    text = spelled(column.attribute.type) if column.fetched == ITSELF else f"({column.fetched})::text"
    return f'hashtextextended({column.sql(text)} COLLATE "C", {seed})'


def _range(key: Sequence[KeyPart]) -> str:
    if len(key) == 1 and len(key[0].bounds) and (kind := _searched_as(key[0])):
        return f"coalesce(width_bucket(k0::{kind}, {array_constant(key[0].bounds)}::{kind}[]), 0)"
    if len(key) > 1 and len(key[0].bounds) and (packed := _packed(key)):
        return packed
    literals = [PostgresDialect(()).literals(part.bounds) for part in key]
    return binary_search(literals, "CASE WHEN {} THEN {} ELSE {} END")


def _packed(key: Sequence[KeyPart]) -> str | None:
    """Return SQL that searches for a key of several integers as one number, which takes a third of the time.

    Each later part is a digit, cut off just beyond its bounds. `greatest` makes a NULL the lowest digit.
    """
    if any(_searched_as(part) != "float8" for part in key):
        return None
    number, bounds = "k0::float8", key[0].bounds.to_pylist()
    for name, part in list(zip(key_names(len(key)), key, strict=True))[1:]:
        digits = part.bounds.to_pylist()
        low, high = min(digits) - 1, max(digits) + 1
        base = high - low + 1
        number = f"({number} * {base} + (least(greatest({name}::float8, {low}), {high}) - ({low})))"
        bounds = [bound * base + digit - low for bound, digit in zip(bounds, digits, strict=True)]
        if (max(map(abs, bounds)) + base) * 2 >= _EXACT_IN_A_DOUBLE:
            return None
    return f"coalesce(width_bucket({number}, {array_constant(pa.array(bounds, pa.int64()))}::float8[]), 0)"


def _searched_as(part: KeyPart) -> str | None:
    """Return the type of an array of the bounds, if that has a fixed width. `width_bucket` walks through any other."""
    assert isinstance(part.column, PostgresColumn)
    kind = part.column.attribute.type.name
    if part.subject != part.column.sql():
        return None
    if kind in _INTEGERS:
        # The search is fastest for doubles. A key that is rounded stays on its side of each bound.
        is_small = all(abs(end.as_py()) < _EXACT_IN_A_DOUBLE for end in pc.min_max(part.bounds).values())
        return "float8" if is_small else "bigint"
    return kind if kind in (*_FIXED_WIDTH, "uuid") else None
