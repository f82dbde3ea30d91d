"""One text of DuckDB SQL, with the tokens and the tree that DuckDB's own tokenizer and parser make of it.

Whatever runs is cut from the user's text, so this also finds the text of an expression in the tree.
"""

import re
import threading
from bisect import bisect_left
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import Literal, NamedTuple

import duckdb
import msgspec

from headrace.errors import Code, ProjectError
from headrace.sql.database import started
from headrace.sql.nodes import Node, children, has_group_by, location, other_keys, own_children, walk
from headrace.sql.quoting import fold, quote_name, quote_text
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
MAX_NESTING = 200
MAX_CHAIN = 900
MAX_LENGTH = 4_000_000

_DEPTHS = {"(": 1, "[": 1, "{": 1, ")": -1, "]": -1, "}": -1}
_CHAINED = frozenset(("+", "-", "*", "/", "//", "%", "||", "::", "not"))
_BETWEEN_CHAINS = frozenset((",", "and", "or", "when", "select"))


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


class Unparsable(Exception):
    """The text is not what was asked for. The message completes a sentence that ends in a colon."""

    def __init__(self, problem: str, lines_down: int = 0) -> None:
        super().__init__(problem)
        self.lines_down = lines_down


def parse(sql: str) -> Node:
    """Return the tree of one query. Keys whose values are empty or the default are left out."""
    if "\0" in sql:
        raise Unparsable("it holds a NUL character", sql.count("\n", 0, sql.index("\0")))
    answer = msgspec.json.decode(_ask("tree_of", sql))
    if not answer["error"]:
        if len(answer.get("statements", ())) != 1:
            raise Unparsable("it is not one statement")
        tree: Node = answer["statements"][0]["node"]
        return tree
    message = answer["error_message"]
    if "Max expression depth" in message:
        raise _over_limit(f"chains more than {MAX_CHAIN} operators")
    if message.startswith("Only SELECT"):
        raise Unparsable("it is not a plain query")
    raise Unparsable(" ".join(message.split())[:200], sql.encode().count(b"\n", 0, int(answer.get("position", 0))))


def sql_of(query: Node) -> str:
    """Return DuckDB's spelling of a query. It serves to ask for types: what runs is always the user's text."""
    document = msgspec.json.encode({"error": False, "statements": [{"node": query}]}).decode()
    return _ask("sql_of", document)


@lru_cache(maxsize=256)
def _ask(statement: str, text: str) -> str:
    connection, lock = _connection(started())
    with lock:
        [(answer,)] = connection.execute(f"EXECUTE {statement}({quote_text(text)})").fetchall()
    return str(answer)


@lru_cache(maxsize=1)
def _connection(database: duckdb.DuckDBPyConnection) -> tuple[duckdb.DuckDBPyConnection, threading.Lock]:
    """Return the connection that parses in a database. Prepared calls take a third of the time of others."""
    connection = database.cursor()
    connection.execute("SET enable_progress_bar = false")
    options = "skip_null := true, skip_empty := true, skip_default := true"
    connection.execute(f"PREPARE tree_of AS SELECT json_serialize_sql(CAST($1 AS VARCHAR), {options})")
    connection.execute("PREPARE sql_of AS SELECT json_deserialize_sql(CAST($1 AS JSON))")
    return connection, threading.Lock()


def _over_limit(problem: str) -> ProjectError:
    hint = "Flatten or split it. A long list of values can be a source of its own, to join with."
    return ProjectError(Code.OVER_LIMIT, f"This SQL {problem}, which is Headrace's limit.", hint)


class Syntax:
    """The text, tokens and tree of one statement. Raises ProjectError past a stated limit."""

    def __init__(self, sql: str) -> None:
        if len(sql) > MAX_LENGTH:
            raise _over_limit(f"is longer than {MAX_LENGTH:,} characters")
        self.sql = with_plain_spaces(sql)
        self.tokens = tokenize(self.sql)
        self._encoded = self.sql.encode()
        self._starts = [token.start for token in self.tokens]
        _check_limits(self.tokens)

    @cached_property
    def tree(self) -> Node:
        """The tree of the text as one query, with or without a closing `;`. Raises Unparsable."""
        tree = parse(self.sql)
        if len(self.tokens) > MAX_CHAIN and _depth(tree) > MAX_CHAIN:
            raise _over_limit(f"chains more than {MAX_CHAIN} operators")
        return tree

    def only_clause(self, key: str) -> Node:
        """Return the tree of a SELECT that was put around a user's text, which must not reach beyond one clause."""
        tree = self.tree
        has_more = other_keys(tree, key, "select_list", "from_table", "aggregate_handling")
        if has_more or tree["from_table"]["type"] != "EMPTY" or len(tree["select_list"]) != 1:
            raise Unparsable("there is more after it")
        if has_group_by(tree) or self.tokens[-1].text in (";", ","):
            raise Unparsable(f"it ends in '{self.tokens[-1].text}'")
        return tree

    def body(self) -> str:
        """Return the text up to its last token, so that it can stand in parentheses. Lines keep their numbers."""
        last = next((token for token in reversed(self.tokens) if token.text != ";"), None)
        return self._encoded[: last.end].decode() if last else ""

    def token_at(self, offset: int) -> int:
        """Return the index of the first token that starts at or after a byte."""
        return bisect_left(self._starts, offset)

    def span(self, node: Node) -> range:
        """Return the indexes of the tokens of an expression, with its parentheses; none if the parser made it up.

        The parser notes a part of each node, so the span reaches from the first noted part to the last.
        """
        if not location(node):
            return range(0)
        noted = [found for part in walk(node, _parts_in_place) if (found := location(part))]
        first = self.token_at(min(start for start, _ in noted))
        stop = self.token_at(max(max(end, start + 1) for start, end in noted))
        depth = lowest = 0
        for token in self.tokens[first:stop]:
            depth += _DEPTHS.get(token.text, 0)
            lowest = min(lowest, depth)
        first, stop = first + lowest, stop + depth - lowest
        while first > 0 and stop < len(self.tokens) and self.tokens[first - 1].text + self.tokens[stop].text == "()":
            first, stop = first - 1, stop + 1
        return range(first, stop)

    def cut(self, first: int, stop: int) -> str:
        """Return the text of some tokens on one line, without comments."""
        return "".join((self.gap(i) if i > first else "") + self.tokens[i].text for i in range(first, stop))

    def gap(self, index: int) -> str:
        """Return what stands for the spaces and comments before a token."""
        if not 0 < index < len(self.tokens) or self.tokens[index - 1].end == self.tokens[index].start:
            return ""
        # Two strings are one only if a line break stands between them.
        return "\n" if self.tokens[index - 1].kind == self.tokens[index].kind == "string" else " "

    def lines_down(self, node: Node) -> int:
        """Return how many lines below the text's first one `node` starts."""
        starts = (found[0] for part in walk(node, _parts_in_place) if (found := location(part)))
        return self._encoded.count(b"\n", 0, min(starts, default=0))

    def keywords(self) -> set[str]:
        """Return every word that is not in quotes."""
        return {token.word for token in self.tokens if token.kind == "word"}

    def calls(self) -> set[str]:
        """Return each word before an opening parenthesis, and each pair of words, such as `distinct on`."""
        found = set()
        for token, following in pairwise(self.tokens):
            if token.kind == "word" and following.kind == "word":
                found.add(f"{token.word} {following.word}")
            elif token.kind in ("word", "quoted") and following.text == "(":
                found.add(token.word)
        return found

    @cached_property
    def has_collation(self) -> bool:
        # A query in a string, as `query()` takes it, counts too.
        return bool(re.search(r"(?i)\bcollate\b", self.sql)) and any(
            re.search(r"\bcollate\b", token.word) for token in self.tokens if token.kind != "quoted"
        )


def _parts_in_place(node: Node) -> list[Node]:
    """Return the children that stand within a node's own text. A window's may be in the WINDOW clause."""
    return [] if node.get("class") == "WINDOW" else own_children(node)


def _check_limits(tokens: list[Token]) -> None:
    """Refuse before the parse what is plainly past a limit. `_depth` decides on shorter chains."""
    operators = [0]
    for token in tokens:
        text = token.text.lower()
        if _DEPTHS.get(text) == 1 or text == "case":
            operators.append(0)
        elif (text in _DEPTHS or text == "end") and len(operators) > 1:
            operators.pop()
        elif text in _BETWEEN_CHAINS:
            operators[-1] = 0
        elif text in _CHAINED:
            operators[-1] += 1
        if len(operators) > MAX_NESTING + 1:
            raise _over_limit(f"nests deeper than {MAX_NESTING} levels")
        if operators[-1] > 20 * MAX_CHAIN:
            raise _over_limit(f"chains more than {MAX_CHAIN} operators")


def _depth(tree: Node) -> int:
    """Count the levels of expressions and queries. A run of ANDs, ORs or unions is one level, however long."""
    deepest, pending = 0, [(tree, 1)]
    while pending:
        node, depth = pending.pop()
        deepest = max(deepest, depth)
        pending += ((child, depth + ("type" in child)) for child in children(node))
    return deepest
