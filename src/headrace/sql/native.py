"""SQL in a database's own dialect. It is sent as written, so nothing that runs depends on parsing it.

sqlglot is imported only when there is such SQL: that takes a sixth of a short run.
"""

from __future__ import annotations

import threading
from hashlib import sha256
from importlib import import_module
from typing import TYPE_CHECKING

from headrace.errors import Code, ProjectError
from headrace.sql.quoting import fold

if TYPE_CHECKING:
    from sqlglot import Dialect, exp
    from sqlglot.tokenizer_core import Token

_DEPTHS = {"L_PAREN": 1, "R_PAREN": -1}
_LOADING = threading.Lock()


def load_dialect(name: str) -> Dialect:
    """Return sqlglot's dialect. It registers one before it has built it, so threads must wait for the import."""
    with _LOADING:
        import sqlglot

        if name in sqlglot.dialects.DIALECT_MODULE_NAMES:
            import_module(f"sqlglot.dialects.{name}")
        return sqlglot.Dialect.get_or_raise(name)


def embeddable_query(query: str, dialect: str) -> str:
    """Return `query` without a trailing `;` or comment, so that it can stand in parentheses."""
    tokens = _tokens(query, dialect, Code.BAD_SQL, "query")
    while tokens and tokens[-1].token_type.name == "SEMICOLON":
        tokens.pop()
    return _embeddable(query, tokens, Code.BAD_SQL, "query")


def embeddable_filter(expression: str, dialect: str) -> str:
    """Return `expression` without a trailing comment. It can stand in parentheses, and cannot leave them."""
    tokens = _tokens(expression, dialect, Code.SOURCE_BAD_FILTER, "filter")
    return _embeddable(expression, tokens, Code.SOURCE_BAD_FILTER, "filter")


def one_line(text: str, dialect: str) -> str:
    """Return `text` without its comments and line breaks, which do not change its meaning."""
    parts: list[str] = []
    position = 0
    for token in _tokens(text, dialect, Code.BAD_SQL, "SQL"):
        parts += [" " if parts and token.start > position else "", text[token.start : token.end + 1]]
        position = token.end + 1
    return "".join(parts)


def rows_digest(query: str, dialect: str) -> str:
    """Return a hash of all of `query` but its layout and the list of columns that it returns."""
    kept, depth, is_listing = [], 0, False
    for token in _tokens(embeddable_query(query, dialect), dialect, Code.BAD_SQL, "query"):
        depth += _DEPTHS.get(token.token_type.name, 0)
        if not depth and token.token_type.name in ("SELECT", "FROM"):
            is_listing = token.token_type.name == "SELECT"
        if not is_listing:
            kept.append(token.text if token.token_type.name in ("STRING", "IDENTIFIER") else fold(token.text))
    return sha256("\0".join(kept).encode()).hexdigest()[:16]


def tables_in(query: str, dialect: str) -> list[str]:
    """The tables that `query` names, folded; none if sqlglot does not know its syntax."""
    from sqlglot import exp

    tree = _parsed(query, dialect)
    own = {fold(cte.alias) for cte in tree.find_all(exp.CTE)}
    names = (".".join(fold(part.name) for part in table.parts) for table in tree.find_all(exp.Table) if table.name)
    return sorted(set(names) - own)


def columns_in(expression: str, dialect: str) -> list[str]:
    """The bare column names in `expression`, outside its subqueries; none if sqlglot does not know its syntax."""
    from sqlglot import exp

    nodes = _parsed(expression, dialect).dfs(prune=lambda node: isinstance(node, exp.Query))
    return [node.name for node in nodes if isinstance(node, exp.Column) and not node.table]


def _parsed(text: str, dialect: str) -> exp.Expr:
    import sqlglot

    try:
        return load_dialect(dialect).parse(text)[0] or sqlglot.exp.Null()
    except (sqlglot.errors.SqlglotError, RecursionError):
        return sqlglot.exp.Null()


def _tokens(text: str, dialect: str, code: Code, what: str) -> list[Token]:
    from sqlglot import TokenError

    try:
        return load_dialect(dialect).tokenize(text)
    except TokenError as error:
        raise ProjectError(code, f"The {what} has a quote or comment that is never closed.", "Close it.") from error


def _embeddable(text: str, tokens: list[Token], code: Code, what: str) -> str:
    if not tokens:
        raise ProjectError(code, f"The {what} is empty.", f"Write the {what}, or remove its key.")
    depth = 0
    for token in tokens:
        depth += _DEPTHS.get(token.token_type.name, 0)
        if depth < 0:
            break
        if token.token_type.name == "SEMICOLON":
            raise ProjectError(code, f"The {what} holds a ';'.", f"Write exactly one {what}.")
    if depth:
        raise ProjectError(code, f"The parentheses of the {what} do not pair up.", f"Write exactly one {what}.")
    return text[tokens[0].start : tokens[-1].end + 1]
