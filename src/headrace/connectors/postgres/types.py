"""What each PostgreSQL type is read as, and the SQL under which it compares as the values read."""

from dataclasses import replace
from typing import Literal

import pyarrow as pa

from headrace.classes import dataclass
from headrace.connectors.database.columns import ITSELF, SqlColumn, converted, is_exact_number
from headrace.contract import with_native_type

STORAGE = "postgres"
INTERVAL = pa.month_day_nano_interval()

SCALARS = {
    "boolean": pa.bool_(),
    "smallint": pa.int16(),
    "integer": pa.int32(),
    "bigint": pa.int64(),
    "real": pa.float32(),
    "double precision": pa.float64(),
    "date": pa.date32(),
    "time without time zone": pa.time64("us"),
    "timestamp without time zone": pa.timestamp("us"),
    "timestamp with time zone": pa.timestamp("us", "UTC"),
    "bytea": pa.binary(),
    "interval": INTERVAL,
}
TEXTS = ("text", "character varying")

# Types that cut or round their input without a word. Rows are staged in the second type, and checked.
_STAGED_AS = {"name": "text", '"char"': "text", "money": "numeric"}
_BYTEWISE = ' COLLATE "C"'


@dataclass(frozen=True)
class BaseType:
    """A type that is not a domain."""

    name: str
    """Without a length or precision."""
    element: "BaseType | None" = None
    output: str | None = None
    """The function that spells a value, where a cast to text spells it differently."""
    labels: frozenset[str] | None = None
    composite: bool = False


@dataclass(frozen=True)
class Attribute:
    """What the catalog says of a column."""

    name: str
    type: BaseType
    declared: str
    modifier: int
    utf8: bool
    """Whether the database's encoding is UTF-8."""
    collation: Literal["bytewise", "deterministic", "nondeterministic", "unknown"]
    dimensions: int = 0
    required: bool = False
    has_default: bool = False
    number: int = 0
    generated: bool = False
    insert_only: bool = False


@dataclass(frozen=True, kw_only=True)
class PostgresColumn(SqlColumn):
    """A column of PostgreSQL, with what the catalog says of it."""

    attribute: Attribute
    verbatim: bool = False
    """Whether Arrow's CSV reader can be trusted with every value: it reads it exactly, or fails."""

    @property
    def staged_as(self) -> str:
        """The type without a limit that would round or cut a value."""
        return _STAGED_AS.get(self.attribute.type.name, self.attribute.type.name)


def column_of(
    attribute: Attribute, override: pa.DataType | None = None, numbers: pa.DataType | None = None
) -> PostgresColumn:
    """Map a column to Arrow. `override` is the user's type, and `numbers` the one that its `numeric` values need."""
    natural = _natural(attribute)
    if numbers == pa.string():
        natural = _as_text(attribute)
    elif numbers:
        kind = pa.list_(numbers) if pa.types.is_list(natural.type) else numbers
        natural = replace(natural, field=natural.field.with_type(kind))
    if override is None or override == natural.type:
        return natural
    field = pa.field(attribute.name, override)
    if override == pa.string():
        return replace(_as_text(attribute), field=field)
    if attribute.type.name == "numeric" and is_exact_number(override):
        return replace(natural, field=field, verbatim=False)
    return replace(natural, field=field, equated=None, ordered=None, obstacle=converted(field.name), verbatim=False)


def _column(attribute: Attribute, kind: pa.DataType, *, native: bool = False) -> PostgresColumn:
    field = pa.field(attribute.name, kind)
    return PostgresColumn(
        field=with_native_type(field, STORAGE, attribute.type.name) if native else field,
        declared=attribute.declared,
        required=attribute.required,
        has_default=attribute.has_default,
        generated=attribute.generated,
        insert_only=attribute.insert_only,
        attribute=attribute,
    )


def _natural(attribute: Attribute) -> PostgresColumn:
    name = attribute.type.name
    if name == "interval":
        # One day equals 24 hours there, though they are different values.
        return replace(_incomparable(_column(attribute, INTERVAL)), identity="{}::text")
    if name in SCALARS:
        return replace(_column(attribute, SCALARS[name]), verbatim=name != "bytea")
    if name == "numeric":
        kind, whole = numeric_type(attribute)
        return replace(_column(attribute, kind, native=not whole), verbatim=whole)
    if name in ("money", "oid"):
        kind, cast = (pa.decimal128(21, 4), "{}::numeric") if name == "money" else (pa.int64(), "{}::bigint")
        return replace(_column(attribute, kind), fetched=cast, equated=cast, ordered=cast, identity=cast)
    if attribute.type.element and attribute.type.element.element is None and attribute.dimensions <= 1:
        return _as_list(attribute, attribute.type.element)
    return _as_text(attribute)


def numeric_type(attribute: Attribute) -> tuple[pa.DataType, bool]:
    """The usual type for the values of a `numeric`, and whether it has room for all that the column can hold."""
    if (modifier := attribute.modifier) < 0:
        return pa.decimal128(38, 10), False
    precision, scale = (modifier - 4) >> 16, (((modifier - 4) & 0x7FF) ^ 1024) - 1024
    precision, scale = max(precision, scale, precision - scale), max(scale, 0)
    if precision > 38:
        return pa.decimal128(38, min(scale, 18)), False
    return pa.decimal128(precision, scale), True


def _as_list(attribute: Attribute, element: BaseType) -> PostgresColumn:
    item = _natural(replace(attribute, type=element))
    spelled_by_cast = element.output is None or item.type != pa.string()
    through = "::numeric[]" if element.name == "money" else ""
    return replace(
        _incomparable(_column(attribute, pa.list_(item.type), native=bool(item.field.metadata))),
        fetched=f"to_json({{}}{through}::text[])" if spelled_by_cast else "to_json({})",
        identity=ITSELF if item.identity == ITSELF else "{}::text" + _BYTEWISE,
    )


def spelled(kind: BaseType) -> str:
    """Return the SQL template for a value's text, as COPY sends it."""
    return ITSELF if kind.name in TEXTS else f"textin({kind.output}({{}}))" if kind.output else "{}::text"


def _as_text(attribute: Attribute) -> PostgresColumn:
    kind, collation = attribute.type, attribute.collation
    text = spelled(kind)
    ordered = text if text == ITSELF and collation == "bytewise" else text + _BYTEWISE
    equated = ordered
    if text == ITSELF and collation != "nondeterministic":
        # A database's default collation is always deterministic, and is the one that its indexes tend to have.
        equated = '{} COLLATE "default"' if collation == "unknown" else ITSELF
    identity = equated
    if kind.name in ("uuid", "jsonb") or kind.labels is not None:
        identity = ITSELF
    elif kind.name in ("bpchar", *_STAGED_AS):
        identity = "{}::text" + _BYTEWISE
    return replace(
        _column(attribute, pa.string(), native=kind.name not in (*TEXTS, "bpchar", *_STAGED_AS)),
        equated=equated,
        ordered=ordered if attribute.utf8 else None,
        obstacle="" if attribute.utf8 else "the database is not in UTF-8, so it orders text differently from DuckDB",
        identity=identity,
        verbatim=True,
    )


def _incomparable(column: PostgresColumn) -> PostgresColumn:
    obstacle = f"PostgreSQL does not compare {column.declared} values as DuckDB does"
    return replace(column, equated=None, ordered=None, obstacle=obstacle)


def storable(kind: pa.DataType) -> pa.DataType | None:
    """The nearest type that PostgreSQL has, for a type that is not nested."""
    wider = {pa.int8(): pa.int16(), pa.uint8(): pa.int16(), pa.uint16(): pa.int32(), pa.uint32(): pa.int64()}
    wider |= {pa.uint64(): pa.decimal128(20, 0), pa.float16(): pa.float32(), pa.date64(): pa.date32()}
    if pa.types.is_timestamp(kind):
        return pa.timestamp("us", kind.tz and "UTC")
    if pa.types.is_time(kind):
        return pa.time64("us")
    if pa.types.is_decimal(kind) or kind == pa.string() or kind in SCALARS.values():
        return kind
    return wider.get(kind)


def declaration(kind: pa.DataType) -> str:
    """PostgreSQL's name for a type from `storable`, or for a list of one."""
    if pa.types.is_list(kind):
        return f"{declaration(kind.value_type)}[]"
    if pa.types.is_decimal(kind):
        return f"numeric({kind.precision},{kind.scale})"
    return next((name for name, scalar in SCALARS.items() if scalar == kind), "text")
