"""The leaves of a filter. Each means what DuckDB means by it.

A constant has exactly the Arrow type of its column: the planner has already applied DuckDB's coercions. It is never
NULL, NaN or infinite, a date lies in the years 1 to 9999, and text holds no NUL. Only boolean, integer, decimal,
floating-point, text, date, time and timestamp columns are compared; `IsNull` may name a column of any type.

Text compares by its UTF-8 bytes. A NaN in a column is greater than every number, and -0.0 equals 0.0.
"""

from dataclasses import dataclass
from typing import Literal, TypeAlias

import pyarrow as pa

from headrace.sql.logic import Tree, leaves

Operator: TypeAlias = Literal["=", "<>", "<", "<=", ">", ">="]


@dataclass(frozen=True)
class Compare(Tree["Leaf"]):
    """A comparison of a column with a constant."""

    column: str
    operator: Operator
    value: pa.Scalar


@dataclass(frozen=True)
class CompareColumns(Tree["Leaf"]):
    """A comparison of two columns. They have the same Arrow type, which is not a floating-point one."""

    column: str
    operator: Operator
    other: str


@dataclass(frozen=True)
class In(Tree["Leaf"]):
    """`IN` a list of one to hundreds of thousands of values. Never on a floating-point column."""

    column: str
    values: pa.Array
    negated: bool = False

    def __hash__(self) -> int:
        return hash((self.column, len(self.values), self.negated))


@dataclass(frozen=True)
class IsNull(Tree["Leaf"]):
    """`IS NULL`, or `IS NOT NULL` when negated."""

    column: str
    negated: bool = False


@dataclass(frozen=True)
class Like(Tree["Leaf"]):
    """Case-sensitive `LIKE`. `%` is any text, `_` is one character, and a backslash escapes nothing."""

    column: str
    pattern: str
    negated: bool = False


@dataclass(frozen=True)
class CompareByKey(Tree["Leaf"]):
    """A comparison with the constant that belongs to a row's key. It is NULL for a key that is not listed.

    It serves the bookkeeping alone: no connector is given one.
    """

    column: str
    operator: Operator
    other: str
    """The text column that holds the key."""
    keys: pa.Array
    values: pa.Array

    def __hash__(self) -> int:
        return hash((self.column, self.operator, len(self.keys)))


Leaf: TypeAlias = Compare | CompareColumns | In | IsNull | Like
Filter: TypeAlias = Tree[Leaf]


def columns_of(tree: Filter) -> set[str]:
    pairs = (leaf for leaf in leaves(tree) if isinstance(leaf, CompareColumns | CompareByKey))
    return {leaf.column for leaf in leaves(tree)} | {pair.other for pair in pairs}
