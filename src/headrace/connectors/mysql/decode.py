"""Rows of MySQL's text protocol, as Arrow."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial

import pyarrow as pa

from headrace.batches import in_columns
from headrace.connectors.database.columns import SqlColumn
from headrace.connectors.database.select import Statement
from headrace.connectors.database.text import convert, parse


def decode(rows: Iterable[tuple[bytes | None, ...]], statement: Statement) -> Iterator[pa.RecordBatch]:
    for columns in in_columns(rows, statement.schema):
        yield pa.RecordBatch.from_arrays(list(map(_array, statement.columns, columns)), schema=statement.schema)


def _array(column: SqlColumn, values: Sequence[bytes | None]) -> pa.Array:
    raw = pa.array(values, pa.binary())
    if column.type == pa.binary():
        return raw
    texts = convert(column, raw, lambda part: part.cast(pa.string()))
    if column.type == pa.float32():
        # It is sent as the DOUBLE that equals it.
        return convert(column, texts, partial(parse, kind=pa.float64())).cast(column.type)
    return convert(column, texts, partial(parse, kind=column.type))
