"""The `types` option of a source: the way out for a column whose values do not fit its usual type."""

from collections.abc import Iterable, Mapping

import pyarrow as pa

from headrace.connectors.database.columns import is_exact_number
from headrace.connectors.database.names import pick
from headrace.contract import Options, parse_options
from headrace.engines.duckdb.types import arrow_type
from headrace.errors import Code, ProjectError, RunError, suggest

_OTHER_TYPES = (pa.bool_(), pa.float64(), pa.string(), pa.binary(), pa.date32())


class _Types(Options, frozen=True, kw_only=True):
    types: dict[str, str]


def split_types(options: Mapping[str, object]) -> tuple[dict[str, pa.DataType], dict[str, object]]:
    """Return a source's `types` as Arrow types, and its other options."""
    others = {key: value for key, value in options.items() if key != "types"}
    if "types" not in options:
        return {}, others
    names = parse_options(_Types, {"types": options["types"]}, "a database source").types
    return {column: _arrow_type(column, name) for column, name in names.items()}, others


def by_column(types: Mapping[str, pa.DataType], columns: Iterable[str]) -> dict[str, pa.DataType]:
    """Return `types` under the names that the columns really have."""
    names = list(columns)
    found = {}
    for wanted, kind in types.items():
        if (name := pick(wanted, names)) is None:
            message = f"'types' names the column '{wanted}', which the source does not have."
            raise RunError(Code.UNKNOWN_COLUMN, message, suggest(wanted, names))
        found[name] = kind
    return found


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
    refusal = ProjectError(
        Code.BAD_SETTING,
        f"'types' cannot read the column '{column}' as {name}.",
        "Use VARCHAR, BLOB, BOOLEAN, DOUBLE, DECIMAL(p,s), or an integer, date, time or timestamp type.",
    )
    if (kind := arrow_type(name)) is None:
        raise refusal
    kind = in_utc(kind)
    if not (kind in _OTHER_TYPES or is_exact_number(kind) or pa.types.is_timestamp(kind) or pa.types.is_time(kind)):
        raise refusal
    return kind
