"""Finds the columns of a source's table whose values a mask is to hide, so that no message shows them."""

from collections.abc import Iterable, Sequence

from headrace.spec.model import ColumnRule, Masked
from headrace.sql.expression import Expression
from headrace.sql.quoting import fold
from headrace.sql.selection import Item, Selection

Use = tuple[str | None, Iterable[str]]
"""A computation: the column that it defines, if any, and the names that it reads."""


def masked_columns(masks: Sequence[ColumnRule], uses: Sequence[Use], *, has_native_sql: bool) -> Masked | None:
    """Return what `masks` hide. `uses` are the computations before them, in order."""
    if not masks:
        return None
    hidden = {fold(name) for rule in masks for name in rule.columns}
    reads = [(column and fold(column), set(map(fold, names))) for column, names in uses]
    for column, names in reversed(reads):
        if column in hidden:
            hidden |= names
    return Masked(frozenset(hidden), has_native_sql or any(names & hidden for _, names in reads))


def use_of(column: str | None, expression: Expression) -> Use:
    return column, [part for name in expression.names for part in name.parts]


def uses_in(selection: Selection) -> list[Use]:
    uses: list[Use] = []
    for item in selection.items:
        if not isinstance(item, Item):
            uses += (use_of(name, expression) for name, expression in item.replace.items())
            uses += ((new, [old]) for old, new in item.rename.items())
        elif not item.is_plain:
            uses.append(use_of(item.name, item.expression))
    others = [*(part.expression for part in selection.filter), *(key.expression for key in selection.order)]
    return uses + [use_of(None, expression) for expression in others if expression]
