"""The columns of a sink's table: the type that each Arrow type gets, and what each declared type holds."""

import re
from collections.abc import Sequence
from dataclasses import replace

import pyarrow as pa

from headrace.classes import dataclass
from headrace.connectors.database.columns import ITSELF, SqlColumn
from headrace.connectors.database.failures import cannot_hold
from headrace.connectors.mysql.types import AS_BYTES, declared_type
from headrace.sql.quoting import quote_name
from headrace.sql.type_names import type_name

UTF8 = "utf8mb4"
KEY_BYTES = 3072
"""The most that an index of InnoDB covers."""
KEY_PARTS = 16

_INTEGERS = {"tinyint": 8, "smallint": 16, "mediumint": 32, "int": 32, "bigint": 64}
_PLAIN = {
    pa.bool_(): "tinyint(1)",
    **{pa.type_for_alias(f"int{bits}"): name for name, bits in _INTEGERS.items()},
    **{pa.type_for_alias(f"uint{bits}"): f"{name} unsigned" for name, bits in _INTEGERS.items()},
    pa.float16(): "float",
    pa.float32(): "float",
    pa.float64(): "double",
    pa.date32(): "date",
    pa.date64(): "date",
    pa.string(): "longtext",
    pa.binary(): "longblob",
}
_SIZES = {"tiny": 2**8 - 1, "": 2**16 - 1, "medium": 2**24 - 1, "long": 2**32 - 1}
TEXTS = {f"{size}text": most for size, most in _SIZES.items()}
BLOBS = {f"{size}blob": most for size, most in _SIZES.items()}
GEOMETRIES = (
    *("geometry", "point", "linestring", "polygon", "multipoint", "multilinestring", "multipolygon"),
    *("geometrycollection", "geomcollection"),
)
_HELD = {
    "float": pa.float32(),
    "double": pa.float64(),
    "date": pa.date32(),
    "time": pa.time64("us"),
    "datetime": pa.timestamp("us"),
    "timestamp": pa.timestamp("us", "UTC"),
    "year": pa.int16(),
    "bit": pa.uint64(),
    **dict.fromkeys((*BLOBS, *GEOMETRIES, "binary", "varbinary", "vector"), pa.binary()),
}
_COLLATED = (*TEXTS, "char", "varchar", "enum", "set")
_MARIADB_ONLY = ("uuid", "inet4", "inet6")
_KEPT = {*_INTEGERS, *_HELD, *_COLLATED, "decimal", "json"} - {"vector"}
_LABEL = r"'(?:[^'\\]|''|\\.)*'"
_DECLARED = re.compile(rf"([a-z0-9]+)(?:\((\d+(?:,\d+)?|{_LABEL}(?:,{_LABEL})*)\))?( unsigned)?(?: zerofill)?")
_BYTES_A_CHARACTER = {"ascii": 1, "latin1": 1, "utf8": 3, "utf8mb3": 3}


@dataclass(frozen=True, kw_only=True)
class MySQLSinkColumn(SqlColumn):
    """A column of a sink's table. Its type is the Arrow type that has room for all its values."""

    family: str
    """The declared type's first word."""
    sizes: tuple[int, ...] = ()
    """The numbers that follow it, such as a length."""
    collation: str = ""
    key_length: int | None = None
    """Set for a text or blob in our primary key. The server has it as a VARCHAR or VARBINARY of this length."""
    replaces_null: bool = False
    """Whether the server would store a value of its own for a NULL."""

    @property
    def charset(self) -> str:
        return self.collation.partition("_")[0]

    @property
    def stored_as(self) -> str:
        """The type as the server has it, with its collation."""
        kind = self.declared
        if self.key_length:
            kind = f"{'varchar' if self.collation else 'varbinary'}({self.key_length})"
        return f"{kind} COLLATE {self.collation}" if self.collation else kind

    @property
    def definition(self) -> str:
        return f"{quote_name(self.name)} {self.stored_as} NULL"

    @property
    def is_long(self) -> bool:
        """Whether an index can cover only its start."""
        return (self.family in TEXTS or self.family in BLOBS) and not self.key_length

    @property
    def is_indexable(self) -> bool:
        return self.family not in (*GEOMETRIES, "json", "vector")

    @property
    def length(self) -> int | None:
        """The most characters or bytes of a string whose type names a number."""
        return self.key_length or (self.sizes[0] if self.family.endswith(("char", "binary")) else None)

    @property
    def bytes_a_character(self) -> int:
        return _BYTES_A_CHARACTER.get(self.charset, 4) if self.collation else 1


def sink_column(name: str, declared: str, collation: str = "") -> MySQLSinkColumn:
    """Describe a column by its type as the server shows it. Display widths, which MySQL has dropped, are left out."""
    if (parts := _DECLARED.match(declared)) is None:
        raise cannot_hold(name, f"its type there, {declared}, is unknown")
    family, inside, sign = parts[1], parts[2] or "", parts[3] or ""
    family = family.replace("geomcollection", "geometrycollection")
    if (family in _INTEGERS or family == "year") and declared != "tinyint(1)":
        inside = ""
    sizes = tuple(map(int, inside.split(","))) if inside[:1].isdigit() else ()
    kind = _HELD.get(family, pa.string())
    if family in _INTEGERS:
        kind = pa.type_for_alias(f"{'u' if sign else ''}int{_INTEGERS[family]}")
    elif family == "decimal":
        kind = (pa.decimal128 if sizes[0] <= 38 else pa.decimal256)(*sizes)
    return MySQLSinkColumn(
        field=pa.field(name, kind),
        declared=f"{family}({inside}){sign}" if inside else family + sign,
        fetched="({} * 1e0)" if pa.types.is_floating(kind) else "({} + 0)" if family in ("year", "bit") else ITSELF,
        identity=AS_BYTES if kind == pa.string() else "CAST({} AS BINARY)" if family in GEOMETRIES else ITSELF,
        family=family,
        sizes=sizes,
        collation=collation if family in _COLLATED else "",
    )


def new_column(field: pa.Field, *, is_mariadb: bool) -> MySQLSinkColumn:
    """Return the column that a new table gets. One that comes unchanged from MySQL keeps its type and character set."""
    declared, charset = declared_type(field)
    parts = _DECLARED.fullmatch(declared)
    is_known = parts and (parts[1] in _KEPT or (is_mariadb and parts[1] in _MARIADB_ONLY))
    # The catalog shows a character past U+FFFF in a label as a question mark.
    if is_known and "?" not in declared and re.fullmatch("[a-z0-9]*", charset):
        kept = sink_column(field.name, declared, _bytewise(charset or UTF8, is_mariadb))
        if kept.type == field.type or (pa.types.is_decimal256(kept.type) and pa.types.is_decimal(field.type)):
            return kept
    return sink_column(field.name, _declaration(field), _bytewise(UTF8, is_mariadb))


def as_key(key: Sequence[MySQLSinkColumn]) -> list[MySQLSinkColumn] | None:
    """Return the columns as a primary key can have them, or None if it cannot. Texts and blobs share the room."""
    long = [column for column in key if column.is_long]
    room = KEY_BYTES - sum((c.length or 32) * c.bytes_a_character for c in key if not c.is_long)
    if len(key) > KEY_PARTS or room < 4 * len(long) or not all(column.is_indexable for column in key):
        return None
    return [replace(c, key_length=room // len(long) // c.bytes_a_character) if c.is_long else c for c in key]


def index_parts(key: Sequence[MySQLSinkColumn]) -> str:
    """Return what an index that finds rows by `key` covers: the start of each long string. Empty if it can be none."""
    indexed = [column for column in key if column.is_indexable][:KEY_PARTS]
    most = min(KEY_BYTES // 4 // max(len(indexed), 1), 255)
    return ", ".join(
        f"{c.sql()}({min(most, 63) if c.family.startswith('tiny') else most})"
        if c.is_long or (c.length or 0) > most
        else c.sql()
        for c in indexed
    )


def _bytewise(charset: str, is_mariadb: bool) -> str:
    """Return the collation that tells all texts apart. In MySQL only that of utf8mb4 counts trailing spaces."""
    if is_mariadb:
        return f"{charset}_nopad_bin"
    return "utf8mb4_0900_bin" if charset == UTF8 else f"{charset}_bin"


def _declaration(field: pa.Field) -> str:
    kind = field.type
    if kind in _PLAIN:
        return _PLAIN[kind]
    if pa.types.is_decimal(kind):
        fits = kind.precision <= 65 and 0 <= kind.scale <= min(30, kind.precision)
        return f"decimal({kind.precision},{kind.scale})" if fits else "longtext"
    if pa.types.is_timestamp(kind):
        # TIMESTAMP holds only the years 1970 to 2038, so an instant is stored as its time in UTC.
        return "datetime(6)"
    if pa.types.is_time(kind):
        return "time(6)"
    if pa.types.is_nested(kind):
        return "json" if _json_keeps(kind) else "longtext"
    if pa.types.is_interval(kind) or pa.types.is_duration(kind):
        return "longtext"
    raise cannot_hold(field.name, f"MySQL has no type for {type_name(kind)}")


def _json_keeps(kind: pa.DataType) -> bool:
    """Return whether MySQL's JSON gives such values back. It rounds fractions, has no NaN, and sorts a map's keys."""
    if pa.types.is_floating(kind) or pa.types.is_decimal(kind) or pa.types.is_map(kind):
        return False
    return all(_json_keeps(kind.field(place).type) for place in range(kind.num_fields))
