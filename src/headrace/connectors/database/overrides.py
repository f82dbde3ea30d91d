"""The `types` option of a source: the way out for a column whose values do not fit its usual type."""

from collections.abc import Iterable, Mapping

import pyarrow as pa

from headrace.connectors.database.columns import is_exact_number
from headrace.connectors.database.names import require_column
from headrace.contract import Options, parse_options
from headrace.engines.duckdb.types import arrow_type
from headrace.errors import Code, ProjectError

_OTHER_TYPES = (pa.bool_(), pa.float64(), pa.string(), pa.binary(), pa.date32())


class _Types(Options, frozen=True, kw_only=True):
    types: dict[str, str]


def split_types(options: Mapping[str, object]) -> tuple[dict[str, pa.DataType], dict[str, object]]:
    """Return a source's `types` as Arrow types, and its other options."""
    others = {key: value for key, value in options.items() if key != "types"}
    names = parse_options(_Types, {"types": options.get("types", {})}, "a database source").types
    return {column: _arrow_type(column, name) for column, name in names.items()}, others


def by_column(types: Mapping[str, pa.DataType], columns: Iterable[str]) -> dict[str, pa.DataType]:
    """Return `types` under the names that the columns really have."""
    names = list(columns)
    message = "'types' names the column '{}', which the source does not have."
    return {require_column(wanted, names, message.format(wanted)): kind for wanted, kind in types.items()}


def in_utc(kind: pa.DataType) -> pa.DataType:
    """A type that DuckDB exported, with UTC spelled as the contract spells it."""
    if pa.types.is_timestamp(kind) and kind.tz:
        return pa.timestamp(kind.unit, "UTC")
    if pa.types.is_map(kind):
        return pa.map_(in_utc(kind.key_type), in_utc(kind.item_type))
    if pa.types.is_list(kind):
        return pa.list_(in_utc(kind.value_type))
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(in_utc(field.type)) for field in kind])
    return kind


def _arrow_type(column: str, name: str) -> pa.DataType:
    kind = arrow_type(name) or pa.null()
    if kind in _OTHER_TYPES or is_exact_number(kind) or pa.types.is_timestamp(kind) or pa.types.is_time(kind):
        return in_utc(kind)
    hint = "Use VARCHAR, BLOB, BOOLEAN, DOUBLE, DECIMAL(p,s), or an integer, date, time or timestamp type."
    raise ProjectError(Code.BAD_SETTING, f"'types' cannot read the column '{column}' as {name}.", hint)
