"""The small typed filter tree that connectors see."""

from headrace.filters.tree import Compare, CompareColumns, Filter, In, IsNull, Leaf, Like, Operator, columns_of
from headrace.sql.logic import FALSE, TRUE, And, Or, all_of, any_of, leaves, map_leaves, spell

__all__ = [
    "FALSE",
    "TRUE",
    "And",
    "Compare",
    "CompareColumns",
    "Filter",
    "In",
    "IsNull",
    "Leaf",
    "Like",
    "Operator",
    "Or",
    "all_of",
    "any_of",
    "columns_of",
    "leaves",
    "map_leaves",
    "spell",
]
