"""SQL in a database's own dialect. It is sent as written, so it is only ever split into tokens, never parsed."""

from sqlglot import Dialect, TokenType
from sqlglot.errors import TokenError
from sqlglot.tokenizer_core import Token

from headrace.errors import Code, ProjectError


def embeddable_query(query: str, dialect: str) -> str:
    """`query` without a trailing `;` or comment, so that it can stand in parentheses."""
    tokens = _tokens(query, dialect, Code.BAD_SQL, "query")
    while tokens and tokens[-1].token_type == TokenType.SEMICOLON:
        tokens.pop()
    return _embeddable(query, tokens, Code.BAD_SQL, "query")


def embeddable_filter(expression: str, dialect: str) -> str:
    """`expression` without a trailing comment, so that it can stand in parentheses and cannot leave them."""
    tokens = _tokens(expression, dialect, Code.SOURCE_BAD_FILTER, "filter")
    return _embeddable(expression, tokens, Code.SOURCE_BAD_FILTER, "filter")


def _tokens(text: str, dialect: str, code: Code, what: str) -> list[Token]:
    try:
        return Dialect.get_or_raise(dialect).tokenize(text)
    except TokenError as error:
        raise ProjectError(code, f"The {what} has a quote or comment that is never closed.", "Close it.") from error


def _embeddable(text: str, tokens: list[Token], code: Code, what: str) -> str:
    if not tokens:
        raise ProjectError(code, f"The {what} is empty.", f"Write the {what}, or remove its key.")
    depth = 0
    for token in tokens:
        depth += (token.token_type == TokenType.L_PAREN) - (token.token_type == TokenType.R_PAREN)
        if depth < 0:
            break
        if token.token_type == TokenType.SEMICOLON:
            raise ProjectError(code, f"The {what} holds a ';'.", f"Write exactly one {what}.")
    if depth:
        raise ProjectError(code, f"The parentheses of the {what} do not pair up.", f"Write exactly one {what}.")
    return text[tokens[0].start : tokens[-1].end + 1]
