"""Reads back what a sink wrote to PostgreSQL."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import pyarrow as pa

from headrace.connectors.database.columns import is_exact_number
from headrace.connectors.database.names import TableName, pick
from headrace.connectors.postgres import numerics
from headrace.connectors.postgres.snapshot import PostgresRelation
from headrace.connectors.postgres.source import PostgresSource
from headrace.connectors.postgres.types import STORAGE, PostgresColumn, column_of
from headrace.contract import native_type


class StoredPostgresSource(PostgresSource):
    """A sink's table as a source. A `numeric` with room for more digits than a DECIMAL is text, unless it is a key."""

    def __init__(self, server: Any, name: TableName, rows: pa.Schema, keys: Collection[str]) -> None:
        super().__init__(server, name, {})
        self._rows = rows
        self._keys = keys

    def describe(self, *, sample: bool) -> PostgresRelation:
        relation = super().describe(sample=sample)
        return replace(relation, columns=tuple(self._as_written(column, relation.sql) for column in relation.columns))

    def _as_written(self, column: PostgresColumn, table: str) -> PostgresColumn:
        name = pick(column.name, self._rows.names)
        field = column.field if name is None else self._rows.field(name)
        if field.type == pa.string() != column.type and native_type(field, STORAGE) == column.staged_as:
            # The server's own text, such as that of an array with several dimensions.
            return column_of(column.attribute, pa.string())
        if not numerics.is_open(column):
            return column
        if pa.types.is_list(column.type):
            return replace(column, field=column.field.with_type(pa.list_(pa.string())))
        if pick(column.name, self._keys) and is_exact_number(field.type):
            # A key is filtered as a number. Earlier rows may have had another scale, so its digits are counted.
            with self._reading() as connection:
                (digits,) = numerics.measure(connection, f"SELECT {column.sql()} FROM {table}", [column])
            usual = field.type if pa.types.is_decimal(field.type) else pa.decimal128(38, 0)
            fits = digits.fraction <= usual.scale and digits.whole <= usual.precision - usual.scale
            if kind := usual if fits else digits.decimal(usual):
                return replace(column, field=column.field.with_type(kind))
        return column_of(column.attribute, pa.string())
