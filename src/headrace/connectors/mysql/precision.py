"""Restates a filter with constants that its column can hold.

To search an index, the server rounds or clips a constant to the column's type, and may not check the rows it finds.
"""

from dataclasses import replace
from decimal import Decimal, localcontext

import pyarrow as pa

from headrace.classes import dataclass
from headrace.connectors.database.dialect import operator_of
from headrace.filters import FALSE, Compare, Filter, In, IsNull

Number = int | Decimal

_DIGITS = 140
"""Enough for any DECIMAL divided by the least step."""


@dataclass(frozen=True)
class Precision:
    """The values that a column holds: multiples of `step` from `least` to `greatest`. Times are microseconds."""

    step: Number
    least: Number = -(2**63)
    greatest: Number = 2**63

    def restated(self, leaf: Compare | In) -> Filter:
        """A filter that is true for the same rows."""
        no_match = IsNull(leaf.column, negated=True) if operator_of(leaf) == "<>" else FALSE
        if isinstance(leaf, In):
            numbers = _numbers(leaf.values)
            fits = [number == near for number, near in zip(numbers, self._nearest(numbers), strict=True)]
            return replace(leaf, values=leaf.values.filter(fits)) if any(fits) else no_match
        [number] = _numbers(pa.repeat(leaf.value, 1))
        [near] = self._nearest([number])
        if near == number:
            return leaf
        if leaf.operator in ("=", "<>"):
            return no_match
        kind = leaf.value.type
        value = pa.scalar(near if pa.types.is_decimal(kind) else int(near), kind)
        if leaf.operator in ("<", "<="):
            return Compare(leaf.column, "<=" if near < number else "<", value)
        return Compare(leaf.column, ">" if near < number else ">=", value)

    def _nearest(self, numbers: list[Number]) -> list[Number]:
        """For each number, a value of the column such that no other lies between the two, and not further from zero."""
        with localcontext(prec=_DIGITS):
            clipped = (Decimal(min(max(number, self.least), self.greatest)) for number in numbers)
            return [number - number % self.step for number in clipped]


def _numbers(values: pa.Array) -> list[Number]:
    return list((values.cast(pa.int64()) if pa.types.is_temporal(values.type) else values).to_pylist())
