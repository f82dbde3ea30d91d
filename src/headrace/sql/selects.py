"""Reads the clauses of one SELECT, after its FROM, into steps."""

import re
from collections.abc import Callable, Iterator
from dataclasses import field, replace

from headrace.classes import dataclass
from headrace.errors import Place
from headrace.sql import nodes, relations
from headrace.sql.column_refs import ColumnRef, Formula, Named, OpaqueQuery, Scope, Subject, keeps_values, named
from headrace.sql.expression import Expression, Name
from headrace.sql.filtered_inputs import Conjunct, Cte, add_filtered_origins
from headrace.sql.logic import all_of, conjuncts
from headrace.sql.nodes import Node, call_name, other_keys, whole_number
from headrace.sql.predicates import DynamicFilter, Pair, Predicate, Resolve, read_predicate, read_subject
from headrace.sql.quoting import fold, quote_name
from headrace.sql.relations import Barrier, Clause, Limit, OrderKey, PlanStep, QueryPlan, Subplan, Where
from headrace.sql.selection import is_plain_star, read_star

_CLAUSES = ("select_list", "from_table", "where_clause", "having", "qualify", "modifiers", "cte_map")
_LIST_MAKERS = ("string_split", "str_split", "split", "string_to_array", "range", "generate_series")


@dataclass(frozen=True)
class Projection:
    """A step and its outputs. An output with no name of the user's has the name ""."""

    step: PlanStep
    columns: list[Named]
    is_open: bool = False

    def relation(self) -> Subplan:
        return Subplan(self.step, [(name, ref.type, ref) for name, ref in self.columns])

    def as_table(self, labels: list[str]) -> "Projection":
        columns = [(labels[i] if i < len(labels) else name, ref) for i, (name, ref) in enumerate(self.columns)]
        names = [fold(name) for name, _ in columns if name]
        has_unnamed = len(names) < len(columns)
        # DuckDB names such an output after its SQL, and the first of two equal names wins.
        may_clash = has_unnamed and not all(re.fullmatch(r"(?!(null|true|false)$)[^\W\d][\w ]*", n) for n in names)
        if may_clash or len(set(names)) < len(names):
            raise OpaqueQuery("a subquery in which two columns may have one name")
        return Projection(self.step, columns, has_unnamed)


def only_known_keys(node: Node, *known: str) -> None:
    if keys := other_keys(node, *known):
        raise OpaqueQuery(keys[0].upper().replace("_", " "))


def formula_of(expression: Expression, spell: Callable[[Name], Formula]) -> Formula:
    return tuple(part for piece in expression.pieces for part in ([piece] if isinstance(piece, str) else spell(piece)))


def describe(ref: ColumnRef, expression: Expression, resolve: Resolve) -> None:
    """Note on a computed column what its expression does."""
    subject = read_subject(expression, resolve)
    ref.subject = subject if subject and subject.period else None
    ref.volatile = expression.is_volatile
    ref.calls, ref.operators = frozenset(expression.calls), frozenset(expression.operators)


def with_fields(ref: ColumnRef, fields: tuple[str, ...]) -> Formula:
    return (ref, *(f".{quote_name(name)}" for name in fields))


@dataclass(frozen=True)
class SelectReader:
    """Reads the expressions and clauses of one query. `read` reads a subquery within a scope."""

    whole: Expression
    place: Place
    query: QueryPlan
    read: Callable[[Node, Scope], Projection]
    ctes: tuple[Cte, ...]
    subqueries: dict[int, Subplan] = field(default_factory=dict)

    def value(self, expression: Expression, scope: Scope, name: str = "") -> ColumnRef:
        """Return a new column that an expression computes."""
        if expression.has_wildcard:
            raise OpaqueQuery("COLUMNS, a column's position, or a star inside an expression")
        expression = expression.where(scope.may_name)
        resolutions = {name: scope.resolve(name.parts) for name in expression.names}
        needs = [ref for resolved in resolutions.values() for ref in resolved.uses]
        for node in expression.subqueries:
            relation = self.subqueries[id(node)] = self.read(node["subquery"]["node"], scope).relation()
            self.query.relations.append(relation)
            if node["subquery_type"] != "EXISTS":
                needs += [ref for _, _, ref in relation.columns]
        sure = {name: with_fields(found.ref, found.fields) for name, found in resolutions.items() if found.ref}
        is_sure = len(sure) == len(resolutions) and not any(map(scope.has_table, expression.variables))
        is_traceable = is_sure and expression.is_row_wise
        sql = formula_of(expression, lambda used: sure.get(used, (used.text,)))
        ref = ColumnRef.made_from(name, needs, sql if is_traceable else None)
        ref.text = None if is_traceable else sql
        describe(ref, expression, scope.ref)
        if any("ROWS" in window["start"] + window["end"] for window in expression.windows):
            ref.calls |= {"rows between"}
        if [window["type"] for window in expression.windows] == ["WINDOW_ROW_NUMBER"]:
            ref.numbered_by = self._window_keys(expression.windows[0], scope)
        return ref

    def clauses(self, condition: Node, scope: Scope, *, filters_inputs: bool = False) -> tuple[Clause, ...]:
        """Read a condition. It `filters_inputs` if it drops rows of FROM as they are: in WHERE, or an inner join."""
        found: dict[Clause, Conjunct] = {}
        for conjunct in self.whole.part(condition).conjuncts():
            part, earlier = conjunct.where(scope.may_name), len(scope.lookups)
            value = self.value(part, scope)
            clause = Clause(part.text, self.place.down(part.lines_down), read_predicate(part, scope.ref), value)
            found[clause] = Conjunct(part, clause.place, scope.lookups[earlier:])
        if filters_inputs:
            add_filtered_origins(list(found.values()), scope, self.ctes)
        return tuple(
            replace(clause, predicate=all_of([clause.predicate, *self._semi_join(read.expression, clause, scope)]))
            for clause, read in found.items()
        )

    def _semi_join(self, part: Expression, clause: Clause, scope: Scope) -> list[Predicate]:
        """Return the dynamic filters of `x IN (SELECT y ...)` or `EXISTS (... WHERE y = x)`: x is among the y."""
        node, pairs = part.node, []
        if (inner := self.subqueries.get(id(node))) is None:
            return []
        if node["subquery_type"] == "ANY" and node["comparison_type"] == "COMPARE_EQUAL":
            if outer := self._plain(node["child"], scope):
                pairs.append((outer, inner.columns[0][2]))
                keys = tuple(replace(clause, predicate=found) for found in _dynamic_filters(inner.columns[0][2], outer))
                inner.step = Where(inner.step, keys)
        elif node["subquery_type"] == "EXISTS" and isinstance(inner.step, Where):
            for test in inner.step.clauses:
                for pair in conjuncts(test.predicate):
                    if isinstance(pair, Pair) and pair.operator == "=":
                        sides = [(pair.left, pair.right), (pair.right, pair.left)]
                        pairs += [(a, b) for a, b in sides if b in inner.step.refs and a not in inner.step.refs]
        return [found for ref, other in pairs for found in _dynamic_filters(ref, other)]

    def select(self, node: Node, step: PlanStep, scope: Scope) -> Projection:
        only_known_keys(node, *_CLAUSES, *nodes.GROUPING_KEYS)
        outputs, computed = self._outputs(node, scope)
        plain, late = scope.with_aliases(outputs), scope.with_aliases(outputs, compete=True)
        having, qualify, modifiers = node.get("having"), node.get("qualify"), node.get("modifiers", [])
        expressions = [*computed.values(), *map(self.whole.part, filter(None, (having, qualify, *_keys_of(modifiers))))]

        if where := node.get("where_clause"):
            step = Where(step, self.clauses(where, plain, filters_inputs=True))
        if nodes.has_group_by(node) or having or any(expression.has_aggregate for expression in expressions):
            step = Barrier(step, self._group_keys(node, outputs, computed, plain), "aggregate")
        if having:
            step = Where(step, self.clauses(having, late))
        if windows := [window for expression in expressions for window in expression.windows]:
            step = self._windowed(step, windows, qualify, late if qualify else plain)
        if any(expression.where(late.may_name).is_volatile for expression in expressions):
            step = Barrier(step, frozenset(), "volatile expression")
        if qualify:
            step = Where(step, self.clauses(qualify, late))
        if any(expression.returns_rows for expression in expressions):
            step = Barrier(step, None, "unnest")
        if any(expression.subqueries for expression in expressions):
            step = Barrier(step, None, "subquery")
        return self._modified(modifiers, Projection(step, outputs), late)

    def tail(self, node: Node, rows: Projection, outer: Scope | None) -> Projection:
        """Read ORDER BY and LIMIT after a set operation, where a name may be one from inside a branch."""
        modifiers = node.get("modifiers", [])
        for key in _keys_of(modifiers):
            name = self.whole.part(key).name
            if not (_is_output(name, rows.columns) or _position(key) or nodes.is_order_by_all(key)):
                raise OpaqueQuery("ORDER BY on an expression after a set operation")
        return self._modified(modifiers, rows, Scope(parent=outer))

    def _modified(self, modifiers: list[Node], rows: Projection, scope: Scope) -> Projection:
        """Read DISTINCT, ORDER BY and LIMIT, in the order in which they apply."""
        step = rows.step
        orders = {id(modifier): self._order(modifier, rows.columns, scope) for modifier in modifiers}
        for modifier in modifiers:
            only_known_keys(modifier, "distinct_on_targets", "orders", "limit", "offset", "limit_type")
            if targets := modifier.get("distinct_on_targets"):
                keys = frozenset(Subject.of(self._output_or_value(key, rows.columns, scope)) for key in targets)
                first = next(filter(None, orders.values()), ())
                step = Barrier(step, keys, "deduplication", tuple(key.ref for key in first))
            elif modifier["type"] == "DISTINCT_MODIFIER":
                step = relations.Distinct(step, frozenset(ref for _, ref in rows.columns))
            elif modifier["type"] == "ORDER_MODIFIER":
                step = relations.Sort(step, orders[id(modifier)])
            elif modifier["type"] == "LIMIT_MODIFIER":
                step = self._limited(step, modifier, scope)
            else:
                raise OpaqueQuery(modifier["type"])
        return Projection(step, rows.columns)

    def _order(self, modifier: Node, outputs: list[Named], scope: Scope) -> tuple[OrderKey, ...]:
        keys = []
        for order in modifier.get("orders", ()):
            if nodes.is_order_by_all(order["expression"]):
                refs = [ref for _, ref in outputs]
            else:
                refs = [self._output_or_value(order["expression"], outputs, scope)]
            keys += [OrderKey(ref, *nodes.sort_direction(order)) for ref in refs]
        return tuple(keys)

    def _limited(self, step: PlanStep, modifier: Node, scope: Scope) -> Limit:
        limit, offset = modifier.get("limit"), modifier.get("offset")
        for node in filter(None, (limit, offset)):
            # A subquery in it reads joints too.
            self.value(self.whole.part(node), scope)
        skipped = whole_number(offset) if offset else 0
        is_count = limit and skipped is not None and modifier.get("limit_type", "ROW_COUNT") == "ROW_COUNT"
        return Limit(step, whole_number(limit) if limit and is_count else None, skipped or 0)

    def _outputs(self, node: Node, scope: Scope) -> tuple[list[Named], dict[ColumnRef, Expression]]:
        outputs: list[Named] = []
        computed: dict[ColumnRef, Expression] = {}
        local = {ref for binding in scope.bindings for _, ref in binding.columns} | {ref for _, ref in scope.star}

        def output(name: str, expression: Expression) -> Named:
            unaliased = not name
            name = name or (expression.name.parts[-1] if expression.name else "")
            ref = self._plain(expression.node, scope)
            # A column of an outer query gets a new reference: an outer join may make it NULL here and not there.
            if ref is None or ref not in local:
                self._refuse_spreading(expression, scope)
                ref = self.value(expression, scope.with_aliases(outputs), name)
                if ref.subject and ref.subject.ref not in local:
                    ref.subject = None
                ref.unaliased = unaliased
                computed[ref] = expression
            return name, ref

        for item in node["select_list"]:
            if not is_plain_star(item):
                outputs.append(output(item.get("alias", ""), self.whole.part(item)))
                continue
            modifiers = read_star(self.whole.part(item), self.place)
            replaced = {fold(name): expression for name, expression in modifiers.replace.items()}
            renamed = {fold(old): new for old, new in modifiers.rename.items()}
            for name, ref in _star_columns(item, scope):
                if fold(name) in replaced:
                    outputs.append(output(name, replaced[fold(name)]))
                elif fold(name) not in map(fold, modifiers.exclude):
                    outputs.append((renamed.get(fold(name), name), ref))
        return outputs, computed

    def _plain(self, node: Node, scope: Scope) -> ColumnRef | None:
        """Return the column that `node` surely means, if it is just a name."""
        name = self.whole.part(node).name
        return scope.ref(name) if name else None

    def _refuse_spreading(self, expression: Expression, scope: Scope) -> None:
        """Give up on an `unnest` that may be of a struct, which gives several columns."""
        if call_name(expression.node) in ("unnest", "unlist"):
            _, arguments = nodes.plain_call(expression.node)
            ref = self._plain(arguments[0], scope) if arguments else None
            is_list = ref and ref.type and ref.type.endswith("]")
            if len(arguments) != 1 or not (is_list or call_name(arguments[0]) in _LIST_MAKERS):
                raise OpaqueQuery("unnest of something that may not be a list")

    def _output_or_value(self, node: Node, outputs: list[Named], scope: Scope) -> ColumnRef:
        """Read a key of ORDER BY or DISTINCT ON, where a bare name means an output first."""
        part, position = self.whole.part(node), _position(node)
        if position and position <= len(outputs):
            return outputs[position - 1][1]
        if part.name and _is_output(part.name, outputs):
            return scope.with_aliases(outputs).aliases[fold(part.name.parts[0])]
        return self._plain(node, scope) or self.value(part, scope)

    def _group_keys(
        self, node: Node, outputs: list[Named], computed: dict[ColumnRef, Expression], scope: Scope
    ) -> frozenset[Subject]:
        """Return the keys of the groups; none for ROLLUP and its kin, whose totals span the groups."""
        keys = []
        if node["aggregate_handling"] == "FORCE_AGGREGATES":
            keys = [ref for _, ref in outputs if not (ref in computed and computed[ref].has_aggregate)]
        for key in node.get("group_expressions", ()):
            position = whole_number(key)
            if position and position <= len(outputs):
                keys.append(outputs[position - 1][1])
            else:
                keys.append(self._plain(key, scope) or self.value(self.whole.part(key), scope))
        return frozenset(map(Subject.of, keys)) if len(node.get("group_sets", ())) < 2 else frozenset()

    def _windowed(self, step: PlanStep, windows: list[Node], qualify: Node | None, scope: Scope) -> Barrier:
        partitions = (
            frozenset(filter(None, (read_subject(self.whole.part(key), scope.ref) for key in w.get("partitions", ()))))
            for w in windows
        )
        kind: relations.GateKind = "deduplication" if _deduplicates(windows, qualify) else "window"
        order = self._window_keys(windows[0], scope) if kind == "deduplication" else ()
        keeps_ties = kind == "deduplication" and windows[0]["type"] == "WINDOW_RANK"
        return Barrier(step, frozenset.intersection(*partitions), kind, order, keeps_ties)

    def _window_keys(self, window: Node, scope: Scope) -> tuple[ColumnRef, ...]:
        keys = [*window.get("partitions", ()), *(order["expression"] for order in window.get("orders", ()))]
        return tuple(filter(None, (self._plain(key, scope) for key in keys)))


def _star_columns(star: Node, scope: Scope) -> tuple[Named, ...]:
    table = star.get("relation_name")
    bindings = [binding for binding in scope.bindings if table is None or fold(binding.name) == fold(table)]
    columns = scope.star if table is None else tuple(column for binding in bindings for column in binding.columns)
    is_ambiguous = other_keys(star, "relation_name") and len({fold(name) for name, _ in columns}) < len(columns)
    if not bindings or is_ambiguous:
        raise OpaqueQuery("a star over a struct, or with modifiers that may mean several columns")
    if any(binding.is_open for binding in bindings):
        raise OpaqueQuery("a star over columns that have no name")
    return columns


def _keys_of(modifiers: list[Node]) -> Iterator[Node]:
    for modifier in modifiers:
        yield from modifier.get("distinct_on_targets", ())
        yield from (order["expression"] for order in modifier.get("orders", ()))


def _position(key: Node) -> int | None:
    """Return the position that a key of ORDER BY or DISTINCT ON gives, as `2` or as `#2`."""
    return int(key["index"]) if key["class"] == "POSITIONAL_REFERENCE" else whole_number(key)


def _dynamic_filters(ref: ColumnRef, other: ColumnRef) -> list[Predicate]:
    return [DynamicFilter(ref, keys) for keys in other.outputs] if keeps_values(ref.type, other.type) else []


def _is_output(name: Name | None, outputs: list[Named]) -> bool:
    refs = named(outputs, name.parts[0]) if name and len(name.parts) == 1 else []
    return bool(refs) and not any(ref.unaliased for ref in refs)


def _deduplicates(windows: list[Node], qualify: Node | None) -> bool:
    """Whether the only window is that of `QUALIFY row_number() OVER (PARTITION BY ...) = 1`, or the same by rank."""
    if not qualify or qualify["type"] != "COMPARE_EQUAL" or len(windows) != 1 or qualify["left"] is not windows[0]:
        return False
    is_first = whole_number(qualify["right"]) == 1
    return is_first and windows[0]["type"] in ("WINDOW_ROW_NUMBER", "WINDOW_RANK") and "partitions" in windows[0]
