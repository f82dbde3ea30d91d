"""What the columns of a DuckDB table are read as, and the SQL under which they compare as the values read."""

from collections.abc import Mapping
from dataclasses import replace

import pyarrow as pa
from duckdb import DuckDBPyConnection
from duckdb.sqltypes import DuckDBPyType

from headrace.connectors.database.columns import ITSELF, SqlColumn, converted, is_exact_number
from headrace.connectors.database.overrides import by_column, in_utc
from headrace.contract import with_native_type
from headrace.engines.duckdb.types import plain_type
from headrace.sql.type_names import type_name

STORAGE = "duckdb"
KEPT_TYPES = ("UUID", "JSON")
"""They are read as text, and a DuckDB sink makes them again."""

_AS_TEXT = "CAST({} AS VARCHAR)"
_BYTEWISE = ' COLLATE "binary"'


def columns_of(
    connection: DuckDBPyConnection,
    sql: str,
    overrides: Mapping[str, pa.DataType],
    *,
    bytewise: bool,
    arrow_types: dict[str, pa.DataType] | None = None,
) -> list[SqlColumn]:
    """Describe the columns of `sql`, which is what follows FROM. It is bound, and not run.

    `arrow_types` has what earlier calls found that types are read as, and gains those of this one.
    """
    relation = connection.sql(f"SELECT * FROM {sql}")
    plain, known = list(map(plain_type, relation.types)), {} if arrow_types is None else arrow_types
    if unknown := [name for name in plain if name not in known]:
        nulls = ", ".join(f"CAST(NULL AS {name})" for name in unknown)
        known.update(zip(unknown, connection.sql(f"SELECT {nulls}").to_arrow_table().schema.types, strict=True))
    exported = [known[name] for name in plain]
    types = by_column(overrides, relation.columns)
    return [
        _overridden(_natural(pa.field(name, in_utc(arrow)), kind, bytewise), types.get(name))
        for name, kind, arrow in zip(relation.columns, relation.types, exported, strict=True)
    ]


def retyping_sql(old: SqlColumn, new: SqlColumn) -> str:
    """Return SQL for a column's values in its new type, as `cast_exactly` gives them."""
    value = old.sql()
    if pa.types.is_nested(old.type) and new.type == pa.string():
        value = f"to_json({value})"
    elif (between := _with_text_for_maps(old.type, new.type)) != old.type:
        value = f"CAST({value} AS {type_name(between)})"
    return f"TRY_CAST({value} AS {new.declared})"


def _with_text_for_maps(old: pa.DataType, new: pa.DataType) -> pa.DataType:
    """Put text for the empty maps that become structs. DuckDB casts the text `{}` to a struct, and a map to NULL."""
    if pa.types.is_list(old) and pa.types.is_list(new):
        return pa.list_(_with_text_for_maps(old.value_type, new.value_type))
    if pa.types.is_struct(old) and pa.types.is_struct(new):
        return pa.struct((each.name, _with_text_for_maps(each.type, new.field(each.name).type)) for each in old)
    return pa.string() if pa.types.is_map(old) and pa.types.is_struct(new) else old


def _natural(field: pa.Field, kind: DuckDBPyType, bytewise: bool) -> SqlColumn:
    declared, plain = str(kind), plain_type(kind)
    read = ITSELF if plain == declared else f"CAST({{}} AS {plain})"
    if declared in KEPT_TYPES:
        field = with_native_type(field, STORAGE, declared)
    column = SqlColumn(field=field, declared=declared, fetched=read, equated=read, ordered=read)
    if field.type == pa.string():
        text = _AS_TEXT.replace(ITSELF, read) if plain == "JSON" else read
        text += "" if bytewise else _BYTEWISE
        return replace(column, equated=text, ordered=text, identity=text)
    if pa.types.is_nested(field.type) or pa.types.is_interval(field.type):
        # The text inside may have a collation, and 30 days equal a month.
        obstacle = f"{declared} values are compared only after they are read"
        return replace(column, equated=None, ordered=None, obstacle=obstacle, identity=_AS_TEXT + _BYTEWISE)
    return column


def _overridden(column: SqlColumn, kind: pa.DataType | None) -> SqlColumn:
    """Apply the user's type. DuckDB does the casts that cannot fail; its others round, so text is parsed instead."""
    if kind is None or kind == column.type:
        return column
    field = pa.field(column.name, kind)
    if kind == pa.string() or (kind == pa.float64() and is_exact_number(column.type)):
        cast = _AS_TEXT + _BYTEWISE if kind == pa.string() else "CAST({} AS DOUBLE)"
        return replace(column, field=field, fetched=cast, equated=cast, ordered=cast)
    return replace(column, field=field, fetched=_AS_TEXT, equated=None, ordered=None, obstacle=converted(column.name))
