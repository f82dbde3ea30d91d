"""Lets SQL read a replication's table as `shop.orders`, which DuckDB would take for a table of the schema `shop`.

Before: SELECT shop.orders.id FROM shop.orders
After:  SELECT orders.id FROM "shop.orders" AS "orders"
"""

from collections.abc import Collection, Sequence

from headrace.sql.quoting import fold
from headrace.sql.syntax import Syntax, Unparsable
from headrace.sql.table_refs import with_tables_renamed


def with_dotted_names_quoted(syntax: Syntax, replications: Collection[str]) -> Syntax:
    """Return the SQL with each table of the `replications`, which are folded names, as one quoted name."""
    if not any(token.word in replications for token in syntax.tokens):
        return syntax

    def joined(parts: Sequence[str]) -> str | None:
        return ".".join(parts) if len(parts) > 1 and fold(parts[0]) in replications else None

    try:
        return with_tables_renamed(syntax, joined)
    except Unparsable:
        return syntax
