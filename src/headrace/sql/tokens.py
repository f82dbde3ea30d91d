"""Splits DuckDB SQL into tokens with DuckDB's own tokenizer."""

import re
from itertools import pairwise
from typing import Literal, NamedTuple

import duckdb

from headrace.sql.quoting import fold, quote_name
from headrace.sql.vocabulary import NAMES_IN_SOURCES

Kind = Literal["word", "quoted", "string", "number", "operator"]

_KINDS: dict[duckdb.token_type, Kind] = {
    duckdb.token_type.identifier: "word",
    duckdb.token_type.keyword: "word",
    duckdb.token_type.string_const: "string",
    duckdb.token_type.numeric_const: "number",
    duckdb.token_type.operator: "operator",
}
_UNICODE_SPACE = re.compile("[\u00a0\u2000-\u200f\u202f\u205f\u2060\u3000\ufeff]")
_BEFORE_A_VALUE = re.compile(r"select|distinct|from|where|by|and|or|not|case|when|then|else|between|i?like|[^\w)\]}.]*")
_AFTER_A_VALUE = re.compile(
    r"as|from|where|order|limit|asc|desc|nulls|and|or|not|is|in|when|then|else|end|between|i?like|similar|glob|"
    r"collate|at|isnull|notnull|[^\w('\"]*"
)


class Token(NamedTuple):
    """A word, constant or operator. Offsets count bytes of UTF-8, as DuckDB's do."""

    kind: Kind
    text: str
    start: int
    end: int

    @property
    def word(self) -> str:
        """The folded text, without the quotes of a quoted name."""
        return fold(self.text[1:-1].replace('""', '"') if self.kind == "quoted" else self.text)


def tokenize(sql: str) -> list[Token]:
    """Return the tokens of `sql`, without its comments."""
    encoded, tokens = sql.encode(), []
    for (start, kind), (following, _) in pairwise([*duckdb.tokenize(sql), (len(encoded), duckdb.token_type.comment)]):
        if kind in _KINDS:
            text = encoded[start:following].rstrip()
            is_quoted = text.startswith(b'"')
            tokens.append(Token("quoted" if is_quoted else _KINDS[kind], text.decode(), start, start + len(text)))
    return tokens


def replaced(sql: str, texts: dict[Token, str]) -> str:
    """Return `sql` with other texts in place of some of its tokens, which are given in order."""
    encoded, parts, position = sql.encode(), [], 0
    for token, text in texts.items():
        parts += [encoded[position : token.start].decode(), text]
        position = token.end
    return "".join([*parts, encoded[position:].decode()])


def with_plain_spaces(sql: str) -> str:
    """Replace no-break spaces and their kin outside quotes, as DuckDB's parser does before it counts positions."""
    if not _UNICODE_SPACE.search(sql):
        return sql
    words = (token for token in tokenize(sql) if token.kind == "word")
    return replaced(sql, {token: _UNICODE_SPACE.sub(" ", token.text) for token in words})


def with_names_quoted(sql: str) -> str:
    """Quote each reserved word that stands where only a value can: `end > 3` becomes `"end" > 3`."""
    tokens = tokenize(sql)
    texts = ["", *(fold(token.text) for token in tokens), ""]
    names = {
        token: quote_name(token.text)
        for token, before, word, after in zip(tokens, texts, texts[1:], texts[2:], strict=False)
        if word in NAMES_IN_SOURCES and _BEFORE_A_VALUE.fullmatch(before) and _AFTER_A_VALUE.fullmatch(after)
    }
    return replaced(sql, names)
