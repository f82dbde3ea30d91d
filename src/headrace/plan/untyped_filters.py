"""Follows filters back to a source of which only some columns are known, as those that a child endpoint adds.

Pushdown needs the name of every column. This does not, and so follows only queries of one table, with no subquery.
"""

from collections.abc import Collection, Mapping
from contextlib import suppress

from headrace.errors import NOWHERE, ProjectError
from headrace.plan.graph import Graph
from headrace.spec.model import CheckJoint, Pipeline, SqlJoint
from headrace.sql import nodes
from headrace.sql.column_refs import ColumnRef
from headrace.sql.expression import Expression, Name
from headrace.sql.logic import TRUE, all_of, any_of
from headrace.sql.predicates import Predicate, read_predicate
from headrace.sql.quoting import fold
from headrace.sql.selection import Item, Selection, Star, read_select
from headrace.sql.syntax import Syntax, Unparsable
from headrace.sql.vocabulary import BARE_FUNCTIONS

_TABLE_KEYS = ("table_name", "qualified_name", "alias")


class UntypedFilters:
    """The filters between the sources and some targets."""

    def __init__(self, pipeline: Pipeline, graph: Graph, targets: Collection[str]) -> None:
        self._joints, self._graph, self._targets = pipeline.joints, graph, targets
        checks = (name for name in graph.upstream if isinstance(self._joints[name], CheckJoint))
        self._readers = [*graph.ancestry(targets), *checks]
        self.named: dict[str, str] = {}
        """By their folded names, the columns of the source's table that the queries met so far use."""

    def after(
        self, name: str, selection: Selection, refs: Mapping[str, ColumnRef], made: Collection[str] = ()
    ) -> Predicate:
        """Return what each needed row of a joint's `selection` meets.

        `refs` are the known columns of its input, and `made` those that earlier joints made, all by their folded names.
        """
        if name in self._targets or selection.limit:
            return TRUE
        refs = {key: ref for key, ref in refs.items() if _passes_on(selection, key)}
        for item in selection.items:
            if isinstance(item, Star):
                made = {*made, *map(fold, item.rename.values())}
            elif not _is_plain(item):
                made = {*made, fold(item.name)}
        readers = (reader for reader in self._readers if name in self._graph.upstream[reader])
        return any_of([self._within(reader, refs, made) for reader in readers])

    def _within(self, name: str, refs: Mapping[str, ColumnRef], made: Collection[str]) -> Predicate:
        """Return what each row meets that a joint needs of its input."""
        joint, syntax = self._joints[name], self._graph.syntax.get(name)
        if not isinstance(joint, SqlJoint) or isinstance(joint, CheckJoint) or joint.expand or joint.is_quarantine:
            return TRUE
        if not (refs and syntax and len(self._graph.upstream[name]) == 1 and _reads_one_table(syntax)):
            return TRUE
        tree, table = syntax.tree, syntax.tree["from_table"]
        qualifier = fold(table.get("alias") or table["table_name"])

        def parts(found: Name) -> tuple[str, ...]:
            return found.parts[1:] if len(found.parts) > 1 and fold(found.parts[0]) == qualifier else found.parts

        def resolve(found: Name) -> ColumnRef | None:
            return refs.get(fold(parts(found)[0])) if len(parts(found)) == 1 else None

        where = [Expression(syntax, node) for node in [tree.get("where_clause")] if node]
        others = {*made, *BARE_FUNCTIONS, qualifier, *(fold(node.get("alias", "")) for node in tree["select_list"])}
        for expression in [*where, *(Expression(syntax, node) for node in tree["select_list"])]:
            heads = (parts(found)[0] for found in expression.names)
            self.named |= {fold(head): head for head in heads if fold(head) not in others}
        conditions = [read_predicate(expression, resolve) for expression in where]
        # A source may say just the queries that treat each row by itself.
        with suppress(ProjectError):
            conditions.append(self.after(name, read_select(syntax.sql, NOWHERE), refs, made))
        return all_of(conditions)


def _reads_one_table(syntax: Syntax) -> bool:
    """Whether the WHERE of a query sees each row of its one input, and nothing else does."""
    try:
        tree = syntax.tree
    except Unparsable:
        return False
    if tree["type"] != "SELECT_NODE" or nodes.ctes(tree) or tree.get("sample") or syntax.has_collation:
        return False
    table = tree["from_table"]
    has_subquery = any(node.get("class") == "SUBQUERY" for node in nodes.walk(tree))
    return table["type"] == "BASE_TABLE" and not nodes.other_keys(table, *_TABLE_KEYS) and not has_subquery


def _is_plain(item: Item) -> bool:
    return bool(item.expression.name and tuple(map(fold, item.expression.name.parts)) == (fold(item.name),))


def _passes_on(selection: Selection, key: str) -> bool:
    """Whether the first output with this folded name is the input's column of that name."""
    for item in selection.items:
        if not isinstance(item, Star):
            if fold(item.name) == key:
                return _is_plain(item)
        elif key in map(fold, (*item.replace, *item.rename, *item.rename.values())):
            return False
        elif key not in map(fold, item.exclude):
            return True
    return False
