"""One text of DuckDB SQL, with its tokens and the tree that DuckDB's own parser makes of it.

Whatever runs is cut from the user's text, so this also finds the text of an expression in the tree.
"""

import re
from bisect import bisect_left
from functools import cached_property
from itertools import pairwise

from headrace.sql.nodes import Node, children, has_group_by, location, other_keys, own_children, walk
from headrace.sql.parser import MAX_CHAIN, MAX_LENGTH, MAX_NESTING, Unparsable, over_limit, parse
from headrace.sql.tokens import Token, tokenize, with_plain_spaces

_DEPTHS = {"(": 1, "[": 1, "{": 1, ")": -1, "]": -1, "}": -1}
_CHAINED = frozenset(("+", "-", "*", "/", "//", "%", "||", "::", "not"))
_BETWEEN_CHAINS = frozenset((",", "and", "or", "when", "select"))


class Syntax:
    """The text, tokens and tree of one statement. Raises ProjectError past a stated limit."""

    def __init__(self, sql: str) -> None:
        if len(sql) > MAX_LENGTH:
            raise over_limit(f"is longer than {MAX_LENGTH:,} characters")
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
            raise over_limit(f"chains more than {MAX_CHAIN} operators")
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
            raise over_limit(f"nests deeper than {MAX_NESTING} levels")
        if operators[-1] > 20 * MAX_CHAIN:
            raise over_limit(f"chains more than {MAX_CHAIN} operators")


def _depth(tree: Node) -> int:
    """Count the levels of expressions and queries. A run of ANDs, ORs or unions is one level, however long."""
    deepest, pending = 0, [(tree, 1)]
    while pending:
        node, depth = pending.pop()
        deepest = max(deepest, depth)
        pending += ((child, depth + ("type" in child)) for child in children(node))
    return deepest
