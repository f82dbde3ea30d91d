"""The fingerprint of a row, as SQL. Ledgers store it, so it never changes: see docs/formats.md."""

from collections.abc import Mapping, Sequence

import pyarrow as pa

from headrace.sql.quoting import quote_name
from headrace.state.arrow import kind_of


def canonical(field: pa.Field, value: str | None = None) -> str:
    """Return SQL for a value as text that stays the same when the column's type widens: 2, 2.0 and 2.00 are `2`.

    `value` is SQL of the field's type, to use in place of the column.
    """
    text = f"CAST({value or quote_name(field.name)} AS VARCHAR)"
    kind = kind_of(field.type)
    if kind == "number" and not pa.types.is_integer(field.type):
        return rf"regexp_replace({text}, '\.0*$|(\.\d*[1-9])0*$', '\1')"
    if kind == "time" and not pa.types.is_date(field.type):
        return rf"regexp_replace({text}, '( 00:00:00)?(\+00)?$', '')"
    return text


def fingerprint(fields: Sequence[pa.Field], values: Mapping[str, str] | None = None) -> str:
    """Return SQL for the MD5 of a JSON array of the canonical values. Unlike `hash()`, no DuckDB changes it."""
    return f"md5({canonical_array(fields, values)})"


def canonical_array(fields: Sequence[pa.Field], values: Mapping[str, str] | None = None) -> str:
    texts = (canonical(field, (values or {}).get(field.name)) for field in fields)
    return f"CAST(to_json([{', '.join(texts)}]) AS VARCHAR)"
