"""What each MySQL type is read as, and the SQL under which it compares as the values read."""

from dataclasses import replace
from decimal import Decimal
from typing import Any

import pyarrow as pa
from pymysql.constants import FIELD_TYPE, FLAG

from headrace.classes import dataclass
from headrace.connectors.database.columns import ITSELF, SqlColumn, converted, is_exact_number
from headrace.connectors.mysql.precision import Precision
from headrace.contract import with_variant

AS_UTF8 = "CONVERT({} USING utf8mb4)"
BINARY_COLLATED = "string with a binary collation"

# Every collation ignores something, if only trailing spaces. Bytes do not.
AS_BYTES = f"CAST({AS_UTF8} AS BINARY)"
_DECLARED = b"headrace.mysql_type"
_BINARY_CHARSET = 63
_LONGEST_SORTED = 1_024
"""The server sorts and groups by only this many bytes of a value: the session's max_sort_length."""

_INTEGERS = {
    FIELD_TYPE.TINY: (pa.int8(), pa.uint8()),
    FIELD_TYPE.SHORT: (pa.int16(), pa.uint16()),
    FIELD_TYPE.INT24: (pa.int32(), pa.uint32()),
    FIELD_TYPE.LONG: (pa.int32(), pa.uint32()),
    FIELD_TYPE.LONGLONG: (pa.int64(), pa.uint64()),
}
_TIMES = {
    FIELD_TYPE.TIME: ("time", pa.time64("us")),
    FIELD_TYPE.DATETIME: ("datetime", pa.timestamp("us")),
    FIELD_TYPE.TIMESTAMP: ("timestamp", pa.timestamp("us", "UTC")),
}
_OTHERS = {
    FIELD_TYPE.DATE: (pa.date32(), ITSELF),
    FIELD_TYPE.NEWDATE: (pa.date32(), ITSELF),
    # On their own, a FLOAT is sent with six digits and a DOUBLE(m,d) with d decimals.
    FIELD_TYPE.FLOAT: (pa.float32(), "({} * 1e0)"),
    FIELD_TYPE.DOUBLE: (pa.float64(), "({} * 1e0)"),
    # Beside a YEAR column, the constant 25 would mean 2025.
    FIELD_TYPE.YEAR: (pa.int16(), "({} + 0)"),
    FIELD_TYPE.BIT: (pa.uint64(), "CAST({} AS UNSIGNED)"),
}


def with_declared_type(field: pa.Field, declared: str, charset: str) -> pa.Field:
    """Note a column's type and character set for a MySQL sink. Unlike a native type, it is no part of its `lineage`."""
    return field.with_metadata({**(field.metadata or {}), _DECLARED: f"{charset}:{declared}".encode()})


def declared_type(field: pa.Field) -> tuple[str, str]:
    """Return what `with_declared_type` has noted, or empty texts."""
    charset, _, declared = (field.metadata or {}).get(_DECLARED, b"").decode().partition(":")
    return declared, charset


def quoted(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"


@dataclass(frozen=True, kw_only=True)
class MySQLColumn(SqlColumn):
    """A column of MySQL, whose name is quoted with backticks."""

    stored_type: pa.DataType
    """The type that it is read as without the `types` option."""
    in_ascii_order: bool = False
    """Whether its own order has the characters of ASCII by their codes, and all others after them."""
    is_text: bool = False
    """Whether it is stored as text, so that its own equality holds wherever that of its bytes does."""
    precision: Precision | None = None
    """Set where an index of the column may round or clip a constant."""

    def sql(self, template: str = ITSELF, table: str | None = None) -> str:
        return template.replace(ITSELF, f"{table}.{quoted(self.name)}" if table else quoted(self.name))


def column_of(field: Any, override: pa.DataType | None = None) -> MySQLColumn:
    """Map a column to Arrow. `field` is the driver's description of it in a result."""
    natural = _natural(field)
    if override is None or override == natural.type:
        return natural
    changed = replace(natural, field=pa.field(field.name, override))
    if is_exact_number(natural.type) and is_exact_number(override):
        return changed
    return replace(changed, equated=None, ordered=None, obstacle=converted(field.name))


def _natural(field: Any) -> MySQLColumn:
    code, is_unsigned = field.type_code, bool(field.flags & FLAG.UNSIGNED)
    is_computed = not field.db
    sign = " unsigned" if is_unsigned else ""
    if code in _INTEGERS:
        signed, unsigned = _INTEGERS[code]
        kind = unsigned if is_unsigned else signed
        bits = 24 if code == FIELD_TYPE.INT24 else kind.bit_width
        least = 0 if is_unsigned else -(2 ** (bits - 1))
        return _column(field, kind, declared=f"int{bits}{sign}", precision=Precision(1, least, least + 2**bits - 1))
    if code in (FIELD_TYPE.DECIMAL, FIELD_TYPE.NEWDECIMAL):
        # The length counts the point and the sign.
        precision = max(field.length - (1 if field.scale else 0) - (0 if is_unsigned else 1), field.scale, 1)
        kind = pa.decimal128(precision, field.scale) if precision <= 38 else pa.decimal128(38, min(field.scale, 18))
        step, greatest = Decimal(f"1e-{field.scale}"), Decimal(f"{'9' * precision}e-{field.scale}")
        held = Precision(step, 0 if is_unsigned else greatest.copy_negate(), greatest)
        column = _column(field, kind, declared=f"decimal({precision},{field.scale}){sign}", precision=held)
        return _as_shown(column, f"DECIMAL(65,{min(field.scale, 30)})") if is_computed else column
    if code in _TIMES:
        name, kind = _TIMES[code]
        digits = min(field.scale, 6)
        column = _column(field, kind, declared=f"{name}({digits})", precision=Precision(10 ** (6 - digits)))
        if is_computed and 0 < digits < 6:
            return _as_shown(column, "TIME(6)" if code == FIELD_TYPE.TIME else "DATETIME(6)")
        return column
    if code in _OTHERS:
        return _column(field, *_OTHERS[code])
    is_short = field.length <= _LONGEST_SORTED
    if field.charsetnr == _BINARY_CHARSET and code not in (FIELD_TYPE.JSON, FIELD_TYPE.NULL):
        return _column(field, pa.binary(), sortable=is_short)
    text = _column(field, pa.string(), AS_BYTES)
    text = replace(text, field=with_variant(text.field, "json")) if code == FIELD_TYPE.JSON else text
    if field.flags & FLAG.BINARY and code in (FIELD_TYPE.STRING, FIELD_TYPE.VAR_STRING):
        text = replace(text, declared=BINARY_COLLATED)
    return replace(text, fetched=ITSELF, sortable=is_short, is_text=code != FIELD_TYPE.JSON)


def _as_shown(column: MySQLColumn, kind: str) -> MySQLColumn:
    """Compare a column as it is sent. MySQL 8 keeps more digits of an expression, such as 1 / 3, than it sends."""
    shown = f"CAST(CAST({{}} AS CHAR) AS {kind})"
    return replace(column, equated=shown, ordered=shown)


def _column(field: Any, kind: pa.DataType, template: str = ITSELF, **facts: Any) -> MySQLColumn:
    column = MySQLColumn(field=pa.field(field.name, kind), stored_type=kind, declared=str(kind), fetched=template)
    return replace(column, equated=template, ordered=template, required=bool(field.flags & FLAG.NOT_NULL), **facts)
