"""One scalar expression: its text, the names in it, and what kind of thing it does."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property

from headrace.classes import dataclass
from headrace.sql import nodes
from headrace.sql.nodes import Node, call_name, own_children, walk
from headrace.sql.quoting import fold
from headrace.sql.syntax import Syntax, Unparsable, parse
from headrace.sql.vocabulary import AGGREGATES, BARE_FUNCTIONS, FUNCTION_SCHEMAS, SET_RETURNING, VOLATILE


@dataclass(frozen=True)
class Name:
    """A reference as written: `amount`, `o.amount`, `address.city`."""

    parts: tuple[str, ...]
    text: str


@dataclass(frozen=True, eq=False)
class Expression:
    """A node of DuckDB's tree, with the text that it came from."""

    syntax: Syntax
    node: Node
    bare_functions: frozenset[str] = frozenset()
    """Words such as `current_date` that surely call a function here. Elsewhere they are names like any other."""

    @classmethod
    def parse(cls, sql: str) -> "Expression":
        """Read a text as exactly one expression, with no alias. Raises Unparsable."""
        syntax = Syntax(f"SELECT 1 WHERE {sql}")
        return cls(syntax, syntax.only_clause("where_clause")["where_clause"])

    def part(self, node: Node) -> "Expression":
        return Expression(self.syntax, node, self.bare_functions)

    def where(self, may_be_name: Callable[[str], bool]) -> "Expression":
        """Return the expression as it reads at a place where only some words may name a column, alias or table."""
        words = {fold(name.parts[0]) for name in self.names if len(name.parts) == 1} & BARE_FUNCTIONS.keys()
        functions = frozenset(word for word in words if not may_be_name(word))
        return replace(self, bare_functions=functions) if functions else self

    @cached_property
    def nodes(self) -> list[Node]:
        """Its nodes. A subquery is one node: what is inside it belongs to another scope."""
        return list(walk(self.node, own_children))

    @cached_property
    def _span(self) -> range:
        return self.syntax.span(self.node)

    @cached_property
    def text(self) -> str:
        """Its SQL, cut from the user's text. Empty for a node that the parser made up."""
        return self.syntax.cut(self._span.start, self._span.stop)

    @property
    def is_faithful(self) -> bool:
        """Whether DuckDB, given `text` alone, reads this very expression. Ask before the text is run."""
        texts = [token.text for token in self.syntax.tokens[self._span.start : self._span.stop]]
        if self.node["class"] in ("CONSTANT", "COLUMN_REF") and sum(text not in ("(", ")", "-") for text in texts) == 1:
            return True
        try:
            return nodes.shape(parse(f"SELECT 1 WHERE {self.text}").get("where_clause", {})) == nodes.shape(self.node)
        except Unparsable:
            return False

    @property
    def lines_down(self) -> int:
        return self.syntax.lines_down(self.node)

    def conjuncts(self) -> "list[Expression]":
        """Return the parts between its top-level ANDs."""
        if self.node["type"] != "CONJUNCTION_AND":
            return [self]
        return [inner for node in self.node["children"] for inner in self.part(node).conjuncts()]

    @cached_property
    def _references(self) -> list[tuple[range, Name]]:
        found = {}
        for node, parts in _free_references(self.node):
            if len(parts) > 1 or fold(parts[0]) not in self.bare_functions:
                start = nodes.location(node)
                first = self.syntax.token_at(start[0]) if start else 0
                span = range(first, first + (2 * len(parts) - 1 if start else 0))
                found[span.start, parts] = span, Name(parts, self.syntax.cut(span.start, span.stop))
        return [found[key] for key in sorted(found)]

    @property
    def names(self) -> list[Name]:
        return [name for _, name in self._references]

    @property
    def variables(self) -> set[str]:
        """The folded variables of its lambdas and list comprehensions."""
        return {name for node in self.nodes if nodes.is_lambda(node) for name in nodes.lambda_variables(node)}

    @property
    def name(self) -> Name | None:
        """The name that the expression consists of, if it is no more than that."""
        return self.names[0] if self.node["class"] == "COLUMN_REF" and self.names else None

    @cached_property
    def pieces(self) -> tuple[str | Name, ...]:
        """The text, cut at its names."""
        pieces: list[str | Name] = []
        position = self._span.start
        for span, name in self._references:
            pieces += [self._between(position, span.start), name]
            position = span.stop
        return (*pieces, self._between(position, self._span.stop))

    def _between(self, first: int, stop: int) -> str:
        """Return some tokens, with the gaps that part them from the rest of the expression."""
        before = self.syntax.gap(first) if self._span.start < first < self._span.stop else ""
        after = self.syntax.gap(stop) if first < stop < self._span.stop else ""
        return before + self.syntax.cut(first, stop) + after

    @cached_property
    def calls(self) -> set[str]:
        """The folded names of the functions that it calls, window functions and those without parentheses too."""
        written = {fold(node["function_name"]) for node in self.nodes if "function_name" in node}
        if not self.bare_functions:
            return written
        words = {fold(parts[0]) for _, parts in _free_references(self.node) if len(parts) == 1}
        return written | {BARE_FUNCTIONS[word] for word in words & self.bare_functions}

    @property
    def operators(self) -> set[str]:
        """What it does besides calls, by DuckDB's names, such as `CASE_EXPR`. A cast is given as `::date`."""
        casts = {f"::{nodes.cast_type(node) or ''}" for node in self._of_class("CAST")}
        return casts | {node["type"] for node in self._of_class("CASE", "OPERATOR", "COMPARISON", "BETWEEN")}

    def _of_class(self, *classes: str) -> list[Node]:
        return [node for node in self.nodes if node.get("class") in classes]

    @property
    def subqueries(self) -> list[Node]:
        return [node for node in self._of_class("SUBQUERY") if not nodes.quantified_list(node)]

    @property
    def windows(self) -> list[Node]:
        return self._of_class("WINDOW")

    @property
    def is_volatile(self) -> bool:
        is_age_today = "age" in self.calls and any(
            call_name(node) == "age" and len(nodes.arguments(node)) + bool(nodes.qualifier(node)) < 2
            for node in self.nodes
        )
        return is_age_today or bool(self.calls & VOLATILE)

    @property
    def returns_rows(self) -> bool:
        return bool(self.calls & SET_RETURNING)

    @property
    def has_aggregate(self) -> bool:
        return any(call_name(node) in AGGREGATES or node.get("type") == "GROUPING_FUNCTION" for node in self.nodes)

    @property
    def has_wildcard(self) -> bool:
        """Whether it refers to columns without naming them. The star of `count(*)` does not."""
        return bool(self._of_class("STAR", "POSITIONAL_REFERENCE"))

    @property
    def is_row_wise(self) -> bool:
        """Whether its value depends on nothing but the columns that it names, in one row."""
        others = self.subqueries or self.windows or self.has_aggregate or self.returns_rows or self.has_wildcard
        return bool(self.text) and not (others or self.is_volatile)

    @property
    def is_constant(self) -> bool:
        """Whether `text` surely has one value for all rows. In a lambda, `x.a` may be a column of the table x."""
        if self.node["class"] != "CONSTANT" and (self.names or not self.is_row_wise):
            return False
        return not (self._of_class("COLLATE") or self.variables) and self.is_faithful


def _free_references(root: Node) -> Iterator[tuple[Node, tuple[str, ...]]]:
    """Yield each name that no lambda binds, with its node: a column's, or that of a call such as `name.upper()`."""
    pending: list[tuple[Node, set[str]]] = [(root, set())]
    while pending:
        node, bound = pending.pop()
        if nodes.is_lambda(node):
            pending.append((node["expr"], bound | nodes.lambda_variables(node)))
            continue
        parts = node.get("column_names")
        if "function_name" in node and (before := nodes.qualifier(node)) and fold(before[0]) not in FUNCTION_SCHEMAS:
            parts = before
        if parts and fold(parts[0]) not in bound:
            yield node, tuple(parts)
        pending += ((child, bound) for child in own_children(node))
