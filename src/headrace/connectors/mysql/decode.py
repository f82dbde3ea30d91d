"""Rows of MySQL's text protocol, as Arrow."""

from collections.abc import Sequence
from functools import partial

import pyarrow as pa

from headrace.connectors.shared.database.select import Statement
from headrace.connectors.shared.database.text import convert, parse


def decode(rows: Sequence[tuple[bytes | None, ...]], statement: Statement) -> pa.RecordBatch:
    arrays = [
        convert(column, pa.array(values, pa.binary()), partial(_typed, kind=column.type))
        for column, values in zip(statement.columns, zip(*rows, strict=True), strict=True)
    ]
    return pa.RecordBatch.from_arrays(arrays, schema=statement.schema)


def _typed(raw: pa.Array, kind: pa.DataType) -> pa.Array:
    if kind == pa.binary():
        return raw
    texts = raw.cast(pa.string())
    return parse(texts, pa.float64()).cast(kind) if kind == pa.float32() else parse(texts, kind)
