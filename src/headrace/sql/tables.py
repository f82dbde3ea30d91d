"""The names of the tables that a query reads, whether or not the planner can follow the rest of it."""

from collections.abc import Iterable

from sqlglot import TokenType, exp

from headrace.sql.expression import call_name
from headrace.sql.quoting import fold
from headrace.sql.selection import SELF
from headrace.sql.syntax import Syntax, Unparsable


def table_names(syntax: Syntax, known: Iterable[str]) -> dict[str, int]:
    """Each name, with how many lines down it stands. `known` serves where the query cannot be parsed."""
    try:
        tree = syntax.statement()
    except Unparsable:
        tree = None
    if tree is None or isinstance(tree, exp.Command) or _builds_queries(tree):
        words = syntax.words()
        return {name: 0 for name in known if fold(name) in words}
    found: dict[str, int] = {}
    for table in tree.find_all(exp.Table, bfs=False):
        if isinstance(table.this, exp.Identifier) and not _is_cte(table):
            found.setdefault(".".join(part.name for part in table.parts), table.this.meta.get("line", 1) - 1)
    return found


def with_self_as(syntax: Syntax, table: str) -> str:
    """The query, with `table` wherever it says `__self`."""
    parts, position = [], 0
    for token in syntax.tokens:
        if token.token_type != TokenType.STRING and fold(token.text) == SELF:
            parts += [syntax.sql[position : token.start], table]
            position = token.end + 1
    return "".join([*parts, syntax.sql[position:]])


def _builds_queries(tree: exp.Expr) -> bool:
    return any(call_name(table.this) in ("query", "query_table") for table in tree.find_all(exp.Table))


def _is_cte(table: exp.Table) -> bool:
    """A CTE sees those before it, and itself only where it recurs: in `WITH a AS (FROM a)`, the inner a is a joint."""
    node: exp.Expr = table
    while not table.db and (parent := node.parent) is not None:
        visible = []
        if isinstance(parent, exp.With):
            visible = parent.expressions[: node.index]
            if parent.args.get("recursive"):
                visible = [cte for cte in parent.expressions if cte is not node or _recurs(cte, table)]
        elif (clause := parent.args.get("with_")) and clause is not node:
            visible = clause.expressions
        if any(fold(cte.alias) == fold(table.name) for cte in visible):
            return True
        node = parent
    return False


def _recurs(cte: exp.Expr, table: exp.Table) -> bool:
    """Whether `table` stands after the first branch of the CTE's union."""
    first = cte.this.unnest()
    while isinstance(first, exp.SetOperation):
        first = first.this.unnest()
    return all(node is not table for node in first.find_all(exp.Table))
