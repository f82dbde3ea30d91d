"""DuckDB types that Arrow would carry wrongly or opaquely, and the plain types that they leave as."""

from duckdb.sqltypes import DuckDBPyType

from headrace.sql.quoting import quote_name

_PLAIN = {
    # A number of 39 digits fails in this cast; Arrow would take it without a word, and overflow.
    "hugeint": "DECIMAL(38,0)",
    "uhugeint": "DECIMAL(38,0)",
    "bignum": "VARCHAR",
    "bit": "VARCHAR",
    "enum": "VARCHAR",
    "uuid": "VARCHAR",
    "time with time zone": "VARCHAR",
    "geometry": "VARCHAR",
    "union": "JSON",
    "variant": "JSON",
    "null": "INTEGER",
}


def plain_type(kind: DuckDBPyType) -> str:
    if kind.id in ("list", "array"):
        return f"{_child_types(kind)[0][1]}[]"
    if kind.id == "map":
        return f"MAP({', '.join(child for _, child in _child_types(kind))})"
    if kind.id in ("struct", "tuple"):
        fields = (f"{quote_name(name or f'v{i + 1}')} {child}" for i, (name, child) in enumerate(_child_types(kind)))
        return f"STRUCT({', '.join(fields)})"
    return _PLAIN.get(kind.id.strip('"'), str(kind))


def _child_types(kind: DuckDBPyType) -> list[tuple[str, str]]:
    return [(name, plain_type(child)) for name, child in kind.children if isinstance(child, DuckDBPyType)]


def exported(column: str, kind: DuckDBPyType) -> str:
    """SQL for `column` in a type that Arrow holds exactly."""
    plain = plain_type(kind)
    return quote_name(column) if plain == str(kind) else f"CAST({quote_name(column)} AS {plain})"
