"""Reads values from the bytes of their text, as the server sends them."""

from collections.abc import Sequence

import pyarrow as pa

from headrace.connectors.database.columns import SqlColumn
from headrace.connectors.database.text import convert, parse


def to_array(column: SqlColumn, values: Sequence[bytes | None]) -> pa.Array:
    raw = pa.array(values, pa.binary())
    if column.type == pa.binary():
        return raw
    texts = convert(column, raw, lambda part, _: part.cast(pa.string()))
    if column.type == pa.float32():
        # It is sent as the DOUBLE that equals it.
        return convert(column, texts, lambda part, _: parse(part, pa.float64())).cast(column.type)
    return convert(column, texts)
