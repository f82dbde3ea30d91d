"""Cuts from a query the part that filters one of its inputs by a subquery, as a query of its own.

    FROM d JOIN f USING (k) WHERE d.x = (SELECT max(x) FROM s) AND d.y = 1 AND f.z = 2
    gives  SELECT * FROM d WHERE (d.x = (SELECT max(x) FROM s)) AND (d.y = 1)

plan/rules/subqueries.py has the law, and decides whether such a query runs.
"""

from collections.abc import Iterable, Iterator, Sequence
from hashlib import sha256

from headrace.classes import dataclass
from headrace.errors import Place
from headrace.sql.column_refs import Lookup, Origin, Scope, TableBinding
from headrace.sql.expression import Expression
from headrace.sql.nodes import Node, location, shape, walk
from headrace.sql.quoting import fold, quote_name, quote_names
from headrace.sql.syntax import Syntax, Unparsable, parse


@dataclass(frozen=True)
class FilteredOrigin(Origin):
    """A column of the rows that `sql` gives. `source` is a name for that query, which is no joint of the project."""

    sql: str
    tables: frozenset[str]
    """The folded names of the joints that it may read."""
    table: str
    """What the filtered input is called."""
    place: Place
    """Of the subquery."""
    within: tuple[Origin, ...]
    """Other origins that have all its values."""


def table_of(origin: Origin) -> str:
    """Return what the user calls the source or the input that has this column."""
    return origin.table if isinstance(origin, FilteredOrigin) else origin.source


@dataclass(frozen=True)
class Cte:
    """An entry of WITH. It is correlated if it names a column of a query around it."""

    name: str
    node: Node
    is_correlated: bool


@dataclass(frozen=True)
class Conjunct:
    """A part of a WHERE or an ON, with the names that it and its subqueries looked up in the query's scope."""

    expression: Expression
    place: Place
    lookups: Sequence[Lookup]


def add_filtered_origins(conjuncts: Sequence[Conjunct], scope: Scope, ctes: Sequence[Cte]) -> None:
    """Give a further origin to the columns of each input that one of `conjuncts` filters by a subquery.

    Subqueries over other tables get a query each, as one of those tables may be the one that waits for the keys.
    """
    if not any(conjunct.expression.subqueries for conjunct in conjuncts):
        return
    for binding in scope.bindings:
        own = [conjunct for conjunct in conjuncts if _tests_only(conjunct, binding)]
        plain = [conjunct for conjunct in own if conjunct.expression.is_row_wise]
        groups: dict[frozenset[str], list[Conjunct]] = {}
        for conjunct in own:
            if conjunct.expression.subqueries:
                groups.setdefault(_table_names([conjunct.expression.node]), []).append(conjunct)
        within = {ref: ref.outputs for _, ref in binding.columns}
        for group in groups.values():
            if binding.entry and (cut := _query(binding.entry, [*plain, *group], ctes)):
                sql, tables = cut
                name = f"__hr_keys_{sha256(sql.encode()).hexdigest()[:16]}"
                table = binding.entry.get("table_name", binding.name or "a subquery")
                for column, ref in binding.columns:
                    ref.outputs += (FilteredOrigin(name, column, sql, tables, table, group[0].place, within[ref]),)


def _tests_only(conjunct: Conjunct, binding: TableBinding) -> bool:
    """Whether it names columns of this input and no others, by names that mean the same beside no other input."""
    if binding.entry is None or binding.is_open or not conjunct.lookups:
        return False
    alone = Scope((binding,), binding.columns)
    is_alike = all(found.ref and found == alone.resolve(parts) for parts, found in conjunct.lookups)
    return is_alike and conjunct.expression.is_faithful


def _query(entry: Node, conjuncts: Sequence[Conjunct], ctes: Sequence[Cte]) -> tuple[str, frozenset[str]] | None:
    """Return the SQL of an entry of FROM under these conjuncts, and the tables that it names; None if it has none."""
    syntax = conjuncts[0].expression.syntax
    is_table = entry["type"] == "BASE_TABLE"
    table = quote_name(entry["table_name"]) if is_table else _in_parentheses(syntax, entry["subquery"]["node"])
    if table is None:
        return None
    alias = f" AS {_labelled(entry['alias'], entry.get('column_name_alias'))}" if entry.get("alias") else ""
    sql = f"SELECT * FROM {table}{alias} WHERE {' AND '.join(f'({found.expression.text})' for found in conjuncts)}"
    tables = _table_names([entry, *(found.expression.node for found in conjuncts)])
    for cte in reversed(ctes):
        if fold(cte.name) in tables:
            if cte.is_correlated or not (body := _in_parentheses(syntax, cte.node["query_node"])):
                return None
            sql = f"WITH {_labelled(cte.name, cte.node.get('aliases'))} AS {body} SELECT * FROM ({sql})"
            tables = tables - {fold(cte.name)} | _table_names([cte.node])
    return sql, tables


def _labelled(name: str, columns: Sequence[str] | None) -> str:
    return f"{quote_name(name)}({quote_names(columns)})" if columns else quote_name(name)


def _table_names(roots: Iterable[Node]) -> frozenset[str]:
    nodes = (node for root in roots for node in walk(root))
    return frozenset(fold(node["table_name"]) for node in nodes if node.get("type") == "BASE_TABLE")


def _in_parentheses(syntax: Syntax, query: Node) -> str | None:
    """Return the text of a CTE or a subquery with its parentheses: the innermost that DuckDB parses to `query`."""
    for span in _parentheses_around(syntax, query):
        try:
            if shape(parse(syntax.cut(span.start + 1, span.stop - 1))) == shape(query):
                return syntax.cut(span.start, span.stop)
        except Unparsable:
            continue
    return None


def _parentheses_around(syntax: Syntax, node: Node) -> Iterator[range]:
    """Yield the indexes of the tokens of each pair of parentheses around a node's first part, from the inside."""
    starts = [found[0] for part in walk(node) if (found := location(part))]
    inside, opened = syntax.token_at(min(starts, default=0)), []
    for index, token in enumerate(syntax.tokens):
        if token.text == "(":
            opened.append(index)
        elif token.text == ")" and (first := opened.pop()) <= inside < index:
            yield range(first, index + 1)
