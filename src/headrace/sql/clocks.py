"""Fixes the present in a piece of SQL, so that a filter can be evaluated later as it once was."""

import re
from datetime import datetime

from headrace.sql.native import load_dialect
from headrace.sql.quoting import fold
from headrace.sql.vocabulary import CLOCKS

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
