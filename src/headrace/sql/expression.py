"""One scalar expression: its text, the names in it, and what kind of thing it does."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from sqlglot import exp

from headrace.sql.quoting import fold
from headrace.sql.syntax import Syntax, is_query, operands, own_nodes, span, unwrap
from headrace.sql.vocabulary import AGGREGATES, SET_RETURNING, VOLATILE


@dataclass(frozen=True)
class Name:
    """A reference as written: `amount`, `o.amount`, `address.city`."""

    parts: tuple[str, ...]
    text: str


@dataclass(frozen=True, eq=False)
class Expression:
    syntax: Syntax
    node: exp.Expr

    @classmethod
    def parse(cls, sql: str) -> Expression:
        syntax = Syntax(sql)
        return cls(syntax, syntax.expression())

    def part(self, node: exp.Expr) -> Expression:
        return Expression(self.syntax, node)

    @cached_property
    def _nodes(self) -> list[exp.Expr]:
        return list(own_nodes(self.node))

    @cached_property
    def text(self) -> str:
        """Empty for an inner node whose place in the text is not known."""
        return self.syntax.text(self.node) or ""

    @property
    def lines_down(self) -> int:
        return self.syntax.lines_down(self.node)

    def conjuncts(self) -> list[Expression]:
        return [self.part(node) for node in operands(self.node, exp.And)]

    @cached_property
    def _references(self) -> list[tuple[int, int, Name]]:
        found = []
        binds = self.has(exp.Lambda, exp.Comprehension)
        for node in self._nodes:
            if (parts := _reference(node)) and not (binds and _is_bound(node, parts[0].name)):
                start, end = parts[0].meta.get("start", 0), parts[-1].meta.get("end", -1) + 1
                found.append((start, end, Name(tuple(part.name for part in parts), self.syntax.cut(start, end))))
        return sorted(found, key=lambda reference: reference[0])

    @property
    def names(self) -> list[Name]:
        return [name for _, _, name in self._references]

    @property
    def variables(self) -> set[str]:
        """Those of its lambdas and list comprehensions, folded."""
        return {name for node in self._nodes for name in _variables(node)}

    @property
    def name(self) -> Name | None:
        """The name that the expression consists of, if it is no more than that."""
        return self.names[0] if isinstance(unwrap(self.node), exp.Column) and self.names else None

    @cached_property
    def pieces(self) -> tuple[str | Name, ...]:
        """The text, cut at its names."""
        position, end = span(self.node) or (0, 0)
        pieces: list[str | Name] = []
        for start, stop, name in self._references:
            pieces += [self.syntax.cut(position, start), name]
            position = stop
        return (*pieces, self.syntax.cut(position, end))

    def rewrite(self, spell: Callable[[Name], str]) -> str:
        return "".join(piece if isinstance(piece, str) else spell(piece) for piece in self.pieces)

    @property
    def unexplained_words(self) -> set[str]:
        return self.syntax.unexplained_words(self.node)

    @cached_property
    def _calls(self) -> set[str]:
        return {fold(node.name) for node in self._nodes if isinstance(node, exp.Anonymous)}

    def has(self, *kinds: type[exp.Expr]) -> bool:
        return any(isinstance(node, kinds) for node in self._nodes)

    @property
    def subqueries(self) -> list[exp.Expr]:
        return [node for node in self._nodes if is_query(node)]

    @property
    def is_volatile(self) -> bool:
        return (
            bool(self._calls & VOLATILE)
            or self.has(exp.CurrentTime, exp.Localtime)
            or any(call_name(node) == "age" and len(node.expressions) < 2 for node in self._nodes)
        )

    @property
    def returns_rows(self) -> bool:
        return bool(self._calls & SET_RETURNING) or self.has(exp.Unnest, exp.Explode)

    @property
    def has_window(self) -> bool:
        return self.has(exp.Window)

    @property
    def has_aggregate(self) -> bool:
        return any(map(is_aggregate, self._nodes))

    @property
    def has_wildcard(self) -> bool:
        """Whether it refers to columns without naming them. The star of `count(*)` does not."""
        return any(
            isinstance(node, exp.Columns | exp.PositionalColumn)
            or call_name(node) == "columns"
            or (isinstance(node, exp.Star) and not (call_name(node.parent) == "count" and not any(node.args.values())))
            for node in self._nodes
        )

    @property
    def has_collation(self) -> bool:
        return self.has(exp.Collate)

    @property
    def is_row_wise(self) -> bool:
        """Whether its value depends on nothing but the columns that it names, in one row."""
        others = self.subqueries or self.has_window or self.has_aggregate or self.returns_rows or self.has_wildcard
        return bool(self.text) and not (others or self.is_volatile)

    @property
    def is_constant(self) -> bool:
        if isinstance(self.node, exp.Literal):
            return bool(self.text)
        # A bare predicate as an operand is where sqlglot's precedence and DuckDB's may part.
        loose = isinstance(self.node, exp.Predicate | exp.Connector | exp.Not | exp.Escape)
        return self.is_row_wise and not (loose or self.names or self.has_collation or self.has(exp.Any, exp.All))

    @property
    def is_cast(self) -> bool:
        """Whether its type is stated, and so is known even when the types of its names are not."""
        return isinstance(unwrap(self.node), exp.Cast)

    @property
    def position(self) -> int | None:
        """The number, if this is a bare whole number as in `ORDER BY 2`."""
        node = unwrap(self.node)
        is_whole = isinstance(node, exp.Literal) and not node.is_string and node.name.isdecimal()
        return int(node.name) if is_whole and len(node.name) < 19 else None


def call_name(node: exp.Expr | None) -> str | None:
    return fold(node.name) if isinstance(node, exp.Anonymous) else None


def is_aggregate(node: exp.Expr) -> bool:
    return (isinstance(node, exp.AggFunc) or call_name(node) in AGGREGATES) and not _is_windowed(node)


def _reference(node: exp.Expr) -> list[exp.Identifier]:
    if isinstance(node, exp.Column) and isinstance(node.this, exp.Identifier):
        is_collation = isinstance(node.parent, exp.Collate) and node.arg_key == "expression"
        return [] if is_collation else [part for part in node.parts if isinstance(part, exp.Identifier)]
    # In `t.name.upper()`, sqlglot leaves the column as bare identifiers.
    if isinstance(node, exp.Identifier) and isinstance(node.parent, exp.Dot) and node.arg_key == "this":
        parts, link = [node], node.parent
        while isinstance(link.expression, exp.Identifier):
            parts.append(link.expression)
            if not isinstance(link.parent, exp.Dot):
                break
            link = link.parent
        return parts
    return []


def _is_bound(node: exp.Expr, name: str) -> bool:
    """Whether `name` is, at `node`, the variable of a lambda or of a list comprehension."""
    while (parent := node.parent) is not None:
        if node.arg_key != "iterator" and fold(name) in _variables(parent):
            return True
        node = parent
    return False


def _variables(node: exp.Expr) -> list[str]:
    if isinstance(node, exp.Comprehension):
        return [fold(variable.name) for variable in (node.expression, node.args.get("position")) if variable]
    return [fold(variable.name) for variable in node.expressions] if isinstance(node, exp.Lambda) else []


def _is_windowed(call: exp.Expr) -> bool:
    wrappers = (exp.Filter, exp.IgnoreNulls, exp.RespectNulls, exp.WithinGroup)
    while isinstance(call.parent, wrappers) and call.arg_key == "this":
        call = call.parent
    return isinstance(call.parent, exp.Window) and call.arg_key == "this"
