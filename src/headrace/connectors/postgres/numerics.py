"""Finds a type for `numeric` columns that can hold more digits than a DECIMAL, by looking at their values."""

from collections.abc import Sequence

import pyarrow as pa

from headrace.classes import dataclass
from headrace.connectors.postgres.connection import PostgresConnection
from headrace.connectors.postgres.types import STORAGE, PostgresColumn
from headrace.contract import native_type

_MOST_DIGITS = 38
_QUOTIENT_SCALE = 20
"""What most results of a division or of avg have. A type that has at least this scale seldom changes between runs."""

# NaN and the infinities have no scale.
_MEASURES = (
    "max(CASE WHEN scale({0}) IS NULL AND {0} IS NOT NULL THEN 1000 ELSE length(ltrim(trunc({0})::text, '-0')) END)",
    "max(min_scale({0}))",
)


@dataclass(frozen=True)
class Digits:
    """The most digits that the values of a column have before and after the point."""

    whole: int
    fraction: int

    def __or__(self, other: "Digits") -> "Digits":
        return Digits(max(self.whole, other.whole), max(self.fraction, other.fraction))

    def padded_to(self, fraction: int) -> "Digits":
        """Return these with at least `fraction` digits after the point, if a decimal has room for them."""
        return self | Digits(0, fraction) if self.whole + fraction <= _MOST_DIGITS else self

    def decimal(self, usual: pa.DataType) -> pa.DataType | None:
        """Return `usual` if that holds the values, or else a decimal that does, or else None."""
        room = _MOST_DIGITS - self.whole
        if self.fraction > room:
            return None
        scale = usual.scale if self.fraction <= usual.scale else max(self.fraction, _QUOTIENT_SCALE)
        return pa.decimal128(_MOST_DIGITS, min(scale, room))


def is_open(column: PostgresColumn) -> bool:
    """Whether the column is a `numeric`, or an array of them, with values that its Arrow type may not hold."""
    return native_type(column.field, STORAGE) in ("numeric", "numeric[]") and column.type != pa.string()


def measure(connection: PostgresConnection, rows: str, columns: Sequence[PostgresColumn]) -> list[Digits]:
    """Count the digits of each column. `rows` is a SELECT of the columns, as they are stored."""
    figures = [_figure(column, template) for column in columns for template in _MEASURES]
    (found,) = connection.execute(f"SELECT {', '.join(figures)} FROM ({rows}) AS measured")
    return [Digits(whole or 0, fraction or 0) for whole, fraction in zip(found[::2], found[1::2], strict=True)]


def _figure(column: PostgresColumn, template: str) -> str:
    if pa.types.is_list(column.type):
        return f"max((SELECT {template.format('item')} FROM unnest(measured.{column.sql()}) AS items(item)))"
    return template.format(column.sql())
