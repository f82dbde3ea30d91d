"""Reads values from the bytes of their text, as the server sends them."""

from collections.abc import Sequence

import pyarrow as pa

from headrace.connectors.database.columns import SqlColumn
from headrace.connectors.database.text import convert, parse


def to_array(column: SqlColumn, values: Sequence[bytes | None]) -> pa.Array:
    return from_bytes(column, pa.array(values, pa.binary()))


def from_bytes(column: SqlColumn, raw: pa.Array) -> pa.Array:
    if column.type == pa.binary():
        return raw
    texts = convert(column, raw, _as_text)
    if column.type == pa.float32():
        # It is sent as the DOUBLE that equals it.
        return convert(column, texts, lambda part, _: parse(part, pa.float64())).cast(column.type)
    return convert(column, texts)


def _as_text(raw: pa.Array, _: pa.DataType) -> pa.Array:
    """Check that values are UTF-8. One look at all their bytes is quicker than Arrow's look at each value."""
    return raw.view(pa.string()) if raw.buffers()[2].to_pybytes().isascii() else raw.cast(pa.string())
