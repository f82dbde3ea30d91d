"""Reads the SQL of a joint into relations: queries, CTEs, set operations and FROM. selects.py reads the rest."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import cast

from headrace.classes import dataclass
from headrace.errors import Place
from headrace.sql.column_refs import ColumnRef, OpaqueQuery, Scope, TableBinding, named
from headrace.sql.expression import Expression
from headrace.sql.filtered_inputs import Cte
from headrace.sql.nodes import Node, arguments, call_name, ctes
from headrace.sql.predicates import Opaque, Pair
from headrace.sql.quoting import fold
from headrace.sql.relations import Clause, Generated, Join, JoinKind, PlanStep, QueryPlan, Read, SetOperation, Subplan
from headrace.sql.selects import Projection, SelectReader, only_known_keys
from headrace.sql.syntax import Syntax, parse, sql_of

TypesOf = Callable[[str], list[str] | None]

_JOIN_KINDS = ("INNER", "LEFT", "RIGHT", "FULL", "SEMI", "ANTI")
_UNREAD = {
    "RECURSIVE_CTE_NODE": "a recursive CTE",
    "SHOW_REF": "DESCRIBE or SUMMARIZE",
    "TABLE_FUNCTION": "a table function",
}


def read_query(syntax: Syntax, place: Place, joints: Mapping[str, Subplan], types_of: TypesOf) -> QueryPlan:
    """Read a query over `joints`, which is keyed by folded name. Raises OpaqueQuery or Unparsable."""
    query = QueryPlan([])
    rows = _Reader(Expression(syntax, syntax.tree), place, types_of, query, joints).rows(syntax.tree, None)
    query.relations.append(rows.relation())
    return query


@dataclass(frozen=True)
class _Reader:
    whole: Expression
    place: Place
    types_of: TypesOf
    query: QueryPlan
    tables: Mapping[str, Subplan]
    """The joints and CTEs in sight, by folded name."""
    entries: tuple[Cte, ...] = ()
    """Those CTEs as entries of WITH, outermost first."""

    def block(self) -> SelectReader:
        return SelectReader(self.whole, self.place, self.query, self.rows, self.entries)

    def rows(self, node: Node, outer: Scope | None) -> Projection:
        inner = self
        for name, cte in ctes(node):
            inner = inner._with_cte(name, cte, outer)
        if node["type"] == "SELECT_NODE":
            return inner.block().select(node, *inner._table(node["from_table"], outer))
        if node["type"] == "SET_OPERATION_NODE":
            only_known_keys(node, "children", "setop_type", "setop_all", "cte_map", "modifiers")
            rows = self._set_operation(node, [inner.rows(child, outer) for child in node["children"]])
            return inner.block().tail(node, rows, outer)
        raise OpaqueQuery(_UNREAD.get(node["type"], node["type"]))

    def _with_cte(self, name: str, cte: Node, outer: Scope | None) -> "_Reader":
        rows, is_correlated = self._subquery(cte["query_node"], cte.get("aliases", []), outer)
        only_known_keys(cte, "query_node", "aliases", "materialized")
        if rows.is_open:
            raise OpaqueQuery("a CTE with a column that has no name")
        self.query.relations.append(relation := rows.relation())
        entry = Cte(name, cte, is_correlated)
        return replace(self, tables={**self.tables, fold(name): relation}, entries=(*self.entries, entry))

    def _subquery(self, node: Node, labels: list[str], outer: Scope | None) -> tuple[Projection, bool]:
        """Read a query that stands for a table, and tell whether it may name a column of `outer`."""
        lookups = outer.lookups if outer else []
        earlier = len(lookups)
        return self.rows(node, outer).as_table(labels), len(lookups) > earlier

    def _types(self, node: Node) -> list[str] | None:
        """Ask the engine for the types of a part of the query, with the CTEs that it sees around it."""
        for entry in reversed(self.entries):
            around = parse("FROM (SELECT 1)")
            around["cte_map"] = {"map": [{"key": entry.name, "value": entry.node}]}
            around["from_table"]["subquery"]["node"] = node
            node = around
        return self.types_of(sql_of(node))

    def _set_operation(self, node: Node, branches: list[Projection]) -> Projection:
        by_name = node["setop_type"] == "UNION_BY_NAME"
        if by_name and any(branch.as_table([]).is_open for branch in branches):
            raise OpaqueQuery("UNION BY NAME over a column that has no name")
        if not by_name and len({len(branch.columns) for branch in branches}) > 1:
            raise OpaqueQuery("a set operation whose columns the planner cannot trace")
        columns: dict[str | int, tuple[str, dict[int, ColumnRef]]] = {}
        for number, branch in enumerate(branches):
            for position, (name, ref) in enumerate(branch.columns):
                columns.setdefault(fold(name) if by_name else position, (name, {}))[1][number] = ref
        refs = [ColumnRef.made_from(name, given.values()) for name, given in columns.values()]
        given_types = [{ref.type for ref in column.needs} for column in refs]
        is_plain = all(len(kinds) == 1 and None not in kinds for kinds in given_types)
        kinds = [kinds.pop() for kinds in given_types] if is_plain else self._types(node) or []
        for position, ref in enumerate(refs):
            ref.type, ref.computed = kinds[position] if len(kinds) == len(refs) else None, False
        mappings = [
            {ref: given[number] for ref, (_, given) in zip(refs, columns.values(), strict=True) if number in given}
            for number in range(len(branches))
        ]
        # The tree leaves out what is the default, and that is ALL.
        union_all = node["setop_type"].startswith("UNION") and node.get("setop_all", True)
        step = SetOperation(tuple(refs), tuple(zip((b.step for b in branches), mappings, strict=True)), union_all)
        return Projection(step, [(ref.name, ref) for ref in refs])

    def _generated(self, values: list[Node], names: list[str], outer: Scope | None) -> Projection:
        needs = [self.block().value(self.whole.part(value), Scope(parent=outer)) for value in values]
        made = ColumnRef.made_from("", needs)
        refs = tuple(ColumnRef(name, needs=(made,), computed=True) for name in names)
        return Projection(Generated(refs), [(ref.name, ref) for ref in refs])

    def _join(self, join: Node, outer: Scope | None) -> tuple[PlanStep, Scope]:
        kind = _join_kind(join)
        only_known_keys(join, "left", "right", "condition", "using_columns", "join_type", "ref_type", "is_implicit")
        left, seen = self._table(join["left"], outer)
        right, added = self._table(join["right"], seen)
        star, rest, clauses = list(seen.star), list(added.star), []
        for name in join.get("using_columns", ()):
            ours, theirs = named(star, name), named(rest, name)
            if len(ours) != 1 or len(theirs) != 1 or (kind == "asof" and join["join_type"] not in ("INNER", "LEFT")):
                raise OpaqueQuery("USING with a column that is not plainly on both sides")
            value = ColumnRef.made_from(name, (ours[0], theirs[0]))
            merged = {"right": theirs[0], "full": value}.get(kind, ours[0])
            star = [(label, merged if fold(label) == fold(name) else ref) for label, ref in star]
            rest = [(label, ref) for label, ref in rest if fold(label) != fold(name)]
            predicate = Opaque("it is part of an ASOF JOIN") if kind == "asof" else Pair(ours[0], "=", theirs[0])
            clauses.append(Clause(f"USING ({name})", self.place, predicate, value))
        bindings = seen.bindings if kind in ("inner", "left") else _filled(seen.bindings)
        bindings += added.bindings if kind in ("inner", "right") else _filled(added.bindings)
        both = Scope(bindings, (*star, *rest), outer)
        if condition := join.get("condition"):
            clauses += self.block().clauses(condition, both, filters_inputs=kind == "inner")
        return Join(left, right, kind, tuple(clauses)), seen if kind in ("semi", "anti") else both

    def _table(self, node: Node, outer: Scope | None) -> tuple[PlanStep, Scope]:
        """Read FROM, or one entry of it."""
        kind, name, labels = node["type"], node.get("alias", ""), node.get("column_name_alias", [])
        if kind == "JOIN":
            return self._join(node, outer)
        if kind == "EMPTY":
            return Generated(()), Scope(parent=outer)
        entry = None
        if kind == "BASE_TABLE":
            only_known_keys(node, "table_name", "qualified_name", "alias", "column_name_alias")
            target = self.tables.get(fold(node["table_name"]))
            if target is None:
                raise OpaqueQuery(f"the table {node['table_name']}")
            read = Read.of(target)
            name = name or node["table_name"]
            rows = Projection(read, [(ref.name, ref) for ref in read.columns]).as_table(labels)
            entry = node
        elif kind == "SUBQUERY":
            only_known_keys(node, "subquery", "alias", "column_name_alias")
            rows, is_correlated = self._subquery(node["subquery"]["node"], labels, outer)
            entry = None if is_correlated else node
        elif kind == "EXPRESSION_LIST":
            only_known_keys(node, "values", "alias")
            names = [f"col{number}" for number in range(len(node["values"][0]))]
            rows = self._generated([value for row in node["values"] for value in row], names, outer)
        elif kind == "TABLE_FUNCTION" and call_name(node["function"]) in ("unnest", "range", "generate_series"):
            only_known_keys(node, "function", "alias", "column_name_alias", "with_ordinality")
            name = name or node["function"]["function_name"]
            rows = replace(self._generated(arguments(node["function"]), labels, outer), is_open=True)
        else:
            raise OpaqueQuery(_UNREAD.get(kind, kind))
        if fold(name) == "alias":
            raise OpaqueQuery("a table named alias, the word by which DuckDB also refers to outputs")
        columns = tuple(rows.columns)
        return rows.step, Scope((TableBinding(name, columns, rows.is_open, entry),), columns, outer)


def _filled(bindings: tuple[TableBinding, ...]) -> tuple[TableBinding, ...]:
    """Return the bindings of a side whose rows do not reach the result of a join as they are."""
    return tuple(replace(binding, entry=None) for binding in bindings)


def _join_kind(join: Node) -> JoinKind:
    method, kind = join["ref_type"], join["join_type"]
    if method not in ("REGULAR", "CROSS", "ASOF"):
        raise OpaqueQuery(f"a {method} JOIN")
    if kind not in _JOIN_KINDS or (method == "ASOF" and kind in ("SEMI", "ANTI")):
        raise OpaqueQuery(f"a JOIN of the kind {method} {kind}")
    return "asof" if method == "ASOF" else cast("JoinKind", kind.lower())
