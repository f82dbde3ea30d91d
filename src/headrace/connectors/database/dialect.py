"""Says a filter in a database's SQL, and how faithfully."""

from collections.abc import Iterable
from typing import Generic, TypeVar

import pyarrow as pa

from headrace.classes import dataclass
from headrace.connectors.database.columns import SqlColumn
from headrace.connectors.database.ranges import KeyPart
from headrace.contract import EXACT, Pushdown, SortKey, Verdict
from headrace.filters import TRUE, And, Compare, CompareColumns, Filter, In, IsNull, Leaf, Like, Or, map_leaves
from headrace.filters.duckdb_sql import literals
from headrace.sql.logic import Tree, spell
from headrace.sql.quoting import quote_text

C = TypeVar("C", bound=SqlColumn)

_DEEPEST = 20


@dataclass(frozen=True)
class Sql(Tree["Sql"]):
    """A condition that needs no parentheses inside AND and OR."""

    text: str


def sql_of(tree: Tree[Sql]) -> str:
    return spell(tree, lambda leaf: leaf.text)


@dataclass(frozen=True)
class SqlFilter:
    """A filter in SQL. It is true for every row that passes; for others too if there is a `doubt`, which says why."""

    tree: Tree[Sql]
    doubt: str | None = None

    @property
    def verdict(self) -> Verdict:
        if self.doubt is None:
            return EXACT
        return Verdict(Pushdown.RESIDUAL if self.tree == TRUE else Pushdown.SUPERSET, self.doubt)


def exactly(sql: str) -> SqlFilter:
    return SqlFilter(Sql(sql))


def unsaid(reason: str) -> SqlFilter:
    return SqlFilter(TRUE, reason)


class SqlDialect(Generic[C]):
    """Standard SQL over the columns of one table. A database overrides what it spells or means differently."""

    long_list = 100
    """From this length on, a list of constants is worth a form that the database parses or searches faster."""

    def __init__(self, columns: Iterable[C]) -> None:
        self.columns = {column.name: column for column in columns}

    def condition(self, tree: Filter) -> SqlFilter:
        if _depth(tree) > _DEEPEST:
            return unsaid(f"it nests AND and OR more than {_DEEPEST} deep, which a database may refuse to parse")
        doubts: list[str] = []

        def said(leaf: Leaf) -> Tree[Sql]:
            condition = self.leaf(leaf, self.columns[leaf.column])
            if condition.doubt is not None:
                doubts.append(condition.doubt)
            return condition.tree

        sql = map_leaves(tree, said)
        return SqlFilter(sql, "; ".join(dict.fromkeys(doubts)) or None)

    def leaf(self, leaf: Leaf, column: C) -> SqlFilter:
        if isinstance(leaf, IsNull):
            return exactly(f"{column.sql()} IS {'NOT ' if leaf.negated else ''}NULL")
        if isinstance(leaf, CompareColumns):
            # Each column may have its own collation, so even equality takes the ordered form.
            other = self.columns[leaf.other]
            if column.ordered is None or other.ordered is None:
                return unsaid(column.obstacle or other.obstacle)
            return exactly(f"{column.sql(column.ordered)} {leaf.operator} {other.sql(other.ordered)}")
        template = column.equated if operator_of(leaf) in ("=", "<>") else column.ordered
        if template is None:
            return unsaid(column.obstacle)
        return exactly(self.test(leaf, column.sql(template)))

    def key_part(self, name: str, bounds: pa.Array) -> KeyPart:
        """Return the two sides with which `leaf` compares a column to such constants. It must be exact for them."""
        column = self.columns[name]
        assert column.ordered is not None
        return KeyPart(column, column.sql(column.ordered), bounds)

    def test(self, leaf: Compare | In | Like, subject: str) -> str:
        match leaf:
            case Compare(_, operator, value):
                return f"{subject} {operator} {self.literals(pa.repeat(value, 1))[0]}"
            case In(_, values, negated):
                return self.member(subject, values, negated)
            case Like(_, pattern, negated):
                return self.like(subject, pattern, negated)

    def literals(self, values: pa.Array) -> list[str]:
        return literals(values)

    def member(self, subject: str, values: pa.Array, negated: bool) -> str:
        return f"{subject} {'NOT ' if negated else ''}IN ({', '.join(self.literals(values))})"

    def like(self, subject: str, pattern: str, negated: bool) -> str:
        return f"{subject} {'NOT ' if negated else ''}LIKE {quote_text(pattern)}"

    def sort_key(self, subject: str, key: SortKey, column: C) -> str:
        # An index serves only its own placement of NULLs, so none is asked for where it cannot matter.
        nulls = "" if column.required else f" NULLS {'FIRST' if key.nulls_first else 'LAST'}"
        return f"{subject}{' DESC' if key.descending else ''}{nulls}"


def constants(leaf: Compare | In | Like) -> pa.Array:
    if isinstance(leaf, Like):
        return pa.array([leaf.pattern])
    return leaf.values if isinstance(leaf, In) else pa.repeat(leaf.value, 1)


def operator_of(leaf: Compare | In | Like) -> str:
    """Return the operator of a comparison. A list or a pattern counts as `=`, or as `<>` if it is negated."""
    return leaf.operator if isinstance(leaf, Compare) else "<>" if leaf.negated else "="


def _depth(tree: Filter) -> int:
    return 1 + max(map(_depth, tree.parts), default=0) if isinstance(tree, And | Or) else 0
