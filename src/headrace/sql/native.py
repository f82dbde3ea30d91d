"""Inspects SQL in a database's own dialect, and fixes the present in it. Nothing that runs depends on parsing it.

sqlglot is imported only when there is such SQL: that takes a sixth of a short run.
"""

from __future__ import annotations

import re
import threading
from datetime import datetime
from functools import lru_cache
from hashlib import sha256
from importlib import import_module
from itertools import accumulate
from typing import TYPE_CHECKING

from headrace.errors import Code, ProjectError
from headrace.sql import syntax
from headrace.sql.quoting import fold
from headrace.sql.vocabulary import CLOCKS

if TYPE_CHECKING:
    from sqlglot import Dialect, exp
    from sqlglot.tokenizer_core import Token

_DEPTHS = {"L_PAREN": 1, "R_PAREN": -1}
_LOADING = threading.Lock()

_INSTANT = "CAST('{0:%Y-%m-%d %H:%M:%S.%f}+00' AS TIMESTAMPTZ)"
_MYSQL_INSTANT = "CAST('{0:%Y-%m-%d %H:%M:%S}' AS DATETIME)"
_MYSQL_DAY = "CAST('{0:%Y-%m-%d}' AS DATE)"
_STANDARD = {name: body.format(_INSTANT) for name, body in CLOCKS.items()}

_WORDS = {
    "duckdb": _STANDARD,
    "postgres": _STANDARD | dict.fromkeys(("statement_timestamp", "clock_timestamp"), _INSTANT),
    "sqlite": {"current_timestamp": "'{0:%Y-%m-%d %H:%M:%S}'", "current_date": "'{0:%Y-%m-%d}'"}
    | {name: name + "('{0:%Y-%m-%d %H:%M:%S}')" for name in ("date", "datetime", "julianday", "unixepoch")},
    "mysql": dict.fromkeys(("now", "current_timestamp", "localtimestamp", "sysdate", "utc_timestamp"), _MYSQL_INSTANT)
    | dict.fromkeys(("curdate", "current_date", "utc_date"), _MYSQL_DAY)
    | {"unix_timestamp": f"unix_timestamp({_MYSQL_INSTANT})"},
}
_KEYWORDS = ("current_timestamp", "current_date", "localtimestamp", "utc_timestamp", "utc_date")
_TEXTS = {
    "postgres": {"now": "'{0:%Y-%m-%d %H:%M:%S.%f}+00'", "today": "'{0:%Y-%m-%d}'"},
    "sqlite": {"now": "'{0:%Y-%m-%d %H:%M:%S.%f}'"},
}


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


@lru_cache(maxsize=64)
def computed_columns(query: str, dialect: str) -> dict[str, str]:
    """The SQL of each column that `query` gives a name, by that name, folded. A plain column is its folded name."""
    from sqlglot import ErrorLevel, exp

    tree = _parsed(query, dialect)
    named = [item for item in tree.selects if isinstance(item, exp.Alias)] if isinstance(tree, exp.Query) else []
    return {
        fold(item.alias): fold(item.this.name)
        if isinstance(item.this, exp.Column)
        else item.this.sql(dialect, comments=False, normalize=True, unsupported_level=ErrorLevel.IGNORE)
        for item in named
    }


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


def tokens_of(text: str, dialect: str) -> list[syntax.Token]:
    """Return the tokens of `text` in the form of DuckDB's."""
    offsets = [0, *accumulate(len(character.encode()) for character in text)]
    found = []
    for token in _tokens(text, dialect, Code.BAD_SQL, "SQL"):
        kind: syntax.Kind = "string" if token.token_type.name.endswith("STRING") else "word"
        found.append(
            syntax.Token(kind, text[token.start : token.end + 1], offsets[token.start], offsets[token.end + 1])
        )
    return found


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


def pinned(sql: str, dialect: str, now: datetime) -> str:
    """Return `sql` with `now`, which is in UTC, in place of each way to ask the time."""
    from sqlglot import TokenType

    tokens = load_dialect(dialect).tokenize(sql)
    words, parts, position = _WORDS.get(dialect, _STANDARD), [], 0
    for number, token in enumerate(tokens):
        word, ahead = fold(token.text), tokens[number + 1 : number + 4]
        shape, length, fixed = [found.token_type for found in ahead], 0, None
        if token.token_type == TokenType.STRING:
            fixed = _TEXTS.get(dialect, {}).get(word)
        elif token.token_type == TokenType.IDENTIFIER:
            continue
        elif word == "ago" and dialect == "duckdb" and shape[:1] == [TokenType.L_PAREN]:
            fixed, length = f"subtract({_INSTANT}, ", 1
        elif shape[:2] == [TokenType.L_PAREN, TokenType.R_PAREN]:
            fixed, length = words.get(word), 2
        elif shape == [TokenType.L_PAREN, TokenType.NUMBER, TokenType.R_PAREN] and word in (*_KEYWORDS, "now"):
            fixed, length = words.get(word), 3
        elif word in _KEYWORDS:
            fixed = words.get(word)
        if fixed:
            parts += [sql[position : token.start], fixed.format(now)]
            position = tokens[number + length].end + 1
    return "".join([*parts, sql[position:]])


def uses_clock(sql: str, dialect: str) -> bool:
    return pinned(sql, dialect, datetime.max) != sql


def is_monotonic(sql: str, dialect: str) -> bool:
    """Whether a condition, on any one row, changes its answer at most once as time passes.

    That is sure if it names the clock once, and only shifts or truncates it before an inequality.
    """
    from sqlglot import ParseError, exp, parse_one

    try:
        tree = parse_one(pinned(sql, dialect, datetime(2999, 11, 27)), dialect=dialect)
    except ParseError:
        return False
    clocks = [literal for literal in tree.find_all(exp.Literal) if literal.name.startswith("2999-11-27")]
    steps = (exp.Paren, exp.And, exp.Or, exp.Not, exp.GT, exp.GTE, exp.LT, exp.LTE, exp.Add, exp.Sub)
    shifts = (exp.DateAdd, exp.DateSub, exp.DateTrunc, exp.TimestampTrunc)
    node = clocks[0].parent if len(clocks) == 1 else tree
    while isinstance(node, (*steps, *shifts)) or (
        isinstance(node, exp.Cast) and re.match("DATE|TIMESTAMP", node.to.sql())
    ):
        node = node.parent
    return len(clocks) == 1 and node is None
