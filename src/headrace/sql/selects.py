"""Reads the clauses of one SELECT, after its FROM, into steps."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from sqlglot import exp

from headrace.errors import Place
from headrace.sql.expression import Expression, Name, call_name, is_aggregate
from headrace.sql.logic import all_of, conjuncts
from headrace.sql.predicates import AmongKeys, Pair, Predicate, read_predicate, read_subject
from headrace.sql.quoting import fold, quote_name
from headrace.sql.relations import Clause, Distinct, Gate, GateKind, Key, Limit, Query, Relation, Sort, Step, Where
from headrace.sql.scopes import CannotSee, Named, Scope, named
from headrace.sql.selection import is_all, is_plain_star, read_star, row_count, star_of
from headrace.sql.slots import Slot, Subject, keeps_values
from headrace.sql.syntax import own_nodes, unwrap

_CLAUSES = ("expressions", "from_", "joins", "where", "group", "having", "qualify", "windows", "distinct")
_LIST_MAKERS = ("string_split", "str_split", "split", "string_to_array", "range", "generate_series")


@dataclass(frozen=True)
class Rows:
    """A step and its outputs. An output with no name of the user's has the name ""."""

    step: Step
    columns: list[Named]
    is_open: bool = False

    def relation(self) -> Relation:
        return Relation(self.step, [(name, slot.type, slot) for name, slot in self.columns])

    def as_table(self, labels: list[str]) -> Rows:
        columns = [(labels[i] if i < len(labels) else name, slot) for i, (name, slot) in enumerate(self.columns)]
        names = [fold(name) for name, _ in columns if name]
        if len(set(names)) < len(names):
            raise CannotSee("a subquery with two columns of one name")
        return Rows(self.step, columns, len(names) < len(columns))


def only_known_arguments(node: exp.Expr, *known: str) -> None:
    for key, value in node.args.items():
        if value and key not in known:
            raise CannotSee({"pivots": "PIVOT", "db": "a qualified table name"}.get(key, key.upper()))


def formula_of(expression: Expression, spell: Callable[[Name], Iterable[str | Slot]]) -> tuple[str | Slot, ...]:
    return tuple(part for piece in expression.pieces for part in ([piece] if isinstance(piece, str) else spell(piece)))


def with_fields(slot: Slot, fields: tuple[str, ...]) -> list[str | Slot]:
    return [slot, *(f".{quote_name(field)}" for field in fields)]


class Block:
    def __init__(self, whole: Expression, place: Place, query: Query, read: Callable[[exp.Expr, Scope], Rows]) -> None:
        self.whole = whole
        self.place = place
        self.query = query
        self.read = read
        self.subqueries: dict[int, Relation] = {}

    def value(self, expression: Expression, scope: Scope, name: str = "") -> Slot:
        """A new slot for an expression."""
        if expression.has_wildcard:
            raise CannotSee("COLUMNS, a column's position, or a star inside an expression")
        meanings = {name: scope.resolve(name.parts) for name in expression.names}
        needs = [slot for meaning in meanings.values() for slot in meaning.uses]
        for node in expression.subqueries:
            relation = self.subqueries[id(node)] = self.read(node, scope).relation()
            self.query.relations.append(relation)
            if not isinstance(node.parent, exp.Exists):
                needs += [slot for _, _, slot in relation.columns]
        sure = {name: with_fields(meaning.slot, meaning.fields) for name, meaning in meanings.items() if meaning.slot}
        is_traceable = expression.is_row_wise and len(sure) == len(meanings)
        slot = Slot.made_from(name, needs, formula_of(expression, sure.__getitem__) if is_traceable else None)
        subject = read_subject(expression, scope.slot)
        slot.subject = subject if subject and subject.period else None
        slot.volatile = expression.is_volatile
        if slot.volatile or expression.returns_rows:
            self.query.uses.add(slot)
        return slot

    def clauses(self, condition: exp.Expr, scope: Scope) -> tuple[Clause, ...]:
        found = []
        for part in self.whole.part(condition).conjuncts():
            value = self.value(part, scope)
            self.query.uses.add(value)
            clause = Clause(part.text, self.place.down(part.lines_down), read_predicate(part, scope.slot), value)
            found.append(replace(clause, predicate=all_of([clause.predicate, *self._semi_join(part, clause, scope)])))
        return tuple(found)

    def _semi_join(self, part: Expression, clause: Clause, scope: Scope) -> list[Predicate]:
        """`x IN (SELECT y ...)` and `EXISTS (... WHERE y = x)` hold only where x is among the values of y."""
        node, pairs = unwrap(part.node), []
        if isinstance(node, exp.In) and (inner := self.subqueries.get(id(node.args.get("query")))):
            name = part.part(node.this).name
            if not node.args.get("negate") and (outer := name and scope.slot(name)):
                pairs.append((outer, inner.columns[0][2]))
                keys = tuple(replace(clause, predicate=among) for among in _among(inner.columns[0][2], outer))
                inner.step = Where(inner.step, keys)
        elif isinstance(node, exp.Exists) and (inner := self.subqueries.get(id(node.this))):
            for test in inner.step.clauses if isinstance(inner.step, Where) else ():
                for pair in conjuncts(test.predicate):
                    if isinstance(pair, Pair) and pair.operator == "=":
                        sides = [(pair.left, pair.right), (pair.right, pair.left)]
                        pairs += [(a, b) for a, b in sides if b in inner.step.slots and a not in inner.step.slots]
        return [among for slot, other in pairs for among in _among(slot, other)]

    def select(self, node: exp.Select, step: Step, scope: Scope) -> Rows:
        only_known_arguments(node, *_CLAUSES, "with_", "order", "limit", "offset")
        outputs, computed = self._outputs(node, scope)
        plain, late = scope.with_aliases(outputs), scope.with_aliases(outputs, compete=True)
        having, qualify, distinct = (node.args.get(key) for key in ("having", "qualify", "distinct"))
        on = distinct and distinct.args.get("on")
        others = [part for part in (having, qualify, on, node.args.get("order")) if part]
        expressions = [*computed.values(), *map(self.whole.part, others)]

        if where := node.args.get("where"):
            step = Where(step, self.clauses(where.this, plain))
        if node.args.get("group") or having or any(expression.has_aggregate for expression in expressions):
            step = Gate(step, self._group_keys(node.args.get("group"), outputs, computed, plain), "aggregate")
        if having:
            step = Where(step, self.clauses(having.this, late))
        nodes = (inner for expression in expressions for inner in own_nodes(expression.node))
        if windows := [inner for inner in nodes if isinstance(inner, exp.Window)]:
            kind: GateKind = "deduplication" if _deduplicates(windows, qualify) else "window"
            step = Gate(step, self._partition_keys(node, windows, late if qualify else plain), kind)
        if any(expression.is_volatile for expression in expressions):
            step = Gate(step, frozenset(), "volatile expression")
        if qualify:
            step = Where(step, self.clauses(qualify.this, late))
        if any(expression.returns_rows for expression in expressions):
            step = Gate(step, None, "unnest")
        if any(expression.subqueries for expression in expressions):
            step = Gate(step, None, "subquery")
        if on:
            keys = [self._output_or_value(key, outputs, late) for key in on.expressions or [on]]
            step = Gate(step, frozenset(map(Subject.of, keys)), "deduplication")
        elif distinct:
            self.query.uses.update(slot for _, slot in outputs)
            step = Distinct(step, frozenset(slot for _, slot in outputs))
        return self._sorted(node, Rows(step, outputs), late)

    def tail(self, node: exp.Expr, rows: Rows, outer: Scope | None) -> Rows:
        """ORDER BY and LIMIT after a set operation or parentheses, where a name may be one from inside."""
        for key in node.args["order"].expressions if node.args.get("order") else ():
            part = self.whole.part(key.this)
            if not (_is_output(part.name, rows.columns) or part.position or is_all(key.this)):
                raise CannotSee("ORDER BY on an expression after parentheses or a set operation")
        return self._sorted(node, rows, Scope(parent=outer))

    def _sorted(self, node: exp.Expr, rows: Rows, scope: Scope) -> Rows:
        step = rows.step
        if order := node.args.get("order"):
            keys = []
            for key in order.expressions:
                slots = (
                    [s for _, s in rows.columns]
                    if is_all(key.this)
                    else [self._output_or_value(key.this, rows.columns, scope)]
                )
                self.query.uses.update(slots)
                keys += [Key(slot, bool(key.args.get("desc")), bool(key.args.get("nulls_first"))) for slot in slots]
            step = Sort(step, tuple(keys))
        limit, offset = node.args.get("limit"), node.args.get("offset")
        if limit or offset:
            for clause in filter(None, (limit, offset)):
                self.query.uses.add(self.value(self.whole.part(clause), scope))
            skipped = row_count(self.whole, offset) if offset else 0
            step = Limit(step, row_count(self.whole, limit) if limit and skipped is not None else None, skipped or 0)
        return Rows(step, rows.columns)

    def _outputs(self, node: exp.Select, scope: Scope) -> tuple[list[Named], dict[Slot, Expression]]:
        outputs: list[Named] = []
        computed: dict[Slot, Expression] = {}
        local = {slot for binding in scope.bindings for _, slot in binding.columns} | {slot for _, slot in scope.star}

        def output(name: str, expression: Expression) -> Named:
            unaliased = not name
            name = name or (expression.name.parts[-1] if expression.name else "")
            slot = scope.slot(expression.name) if expression.name else None
            # A column of an outer query gets a slot of its own: an outer join may make it NULL here and not there.
            if slot is None or slot not in local:
                self._refuse_spreading(expression, scope)
                slot = self.value(expression, scope.with_aliases(outputs), name)
                if slot.subject and slot.subject.slot not in local:
                    slot.subject = None
                slot.unaliased = unaliased
                computed[slot] = expression
            return name, slot

        for item in node.expressions:
            if (star := star_of(item)) is None:
                is_alias = isinstance(item, exp.Alias)
                outputs.append(output(item.alias if is_alias else "", self.whole.part(item.this if is_alias else item)))
                continue
            columns = self._star_columns(item, star, scope)
            modifiers = read_star(self.whole, star, self.place)
            replaced = {fold(name): expression for name, expression in modifiers.replace.items()}
            renamed = {fold(old): new for old, new in modifiers.rename.items()}
            for name, slot in columns:
                if fold(name) in replaced:
                    outputs.append(output(name, replaced[fold(name)]))
                elif fold(name) not in map(fold, modifiers.exclude):
                    outputs.append((renamed.get(fold(name), name), slot))
        return outputs, computed

    def _star_columns(self, item: exp.Expr, star: exp.Star, scope: Scope) -> tuple[Named, ...]:
        bindings = [b for b in scope.bindings if item is star or fold(b.name) == fold(item.text("table"))]
        columns = scope.star if item is star else tuple(column for b in bindings for column in b.columns)
        is_ambiguous = any(star.args.values()) and len({fold(name) for name, _ in columns}) < len(columns)
        is_qualified = any(column.text("table") for column in star.args.get("except_") or ())
        if not bindings or item.args.get("db") or not is_plain_star(star) or is_ambiguous or is_qualified:
            raise CannotSee("a star over a struct, or with qualified modifiers")
        if any(binding.is_open for binding in bindings):
            raise CannotSee("a star over columns that have no name")
        return columns

    def _refuse_spreading(self, expression: Expression, scope: Scope) -> None:
        """`unnest` of a struct gives several columns."""
        node = unwrap(expression.node)
        if call_name(node) in ("unnest", "unlist"):
            name = expression.part(node.expressions[0]).name if node.expressions else None
            slot = scope.slot(name) if name else None
            is_list = slot and slot.type and slot.type.endswith("]")
            if len(node.expressions) != 1 or not (is_list or call_name(node.expressions[0]) in _LIST_MAKERS):
                raise CannotSee("unnest of something that may not be a list")

    def _output_or_value(self, node: exp.Expr, outputs: list[Named], scope: Scope) -> Slot:
        """A key of ORDER BY or DISTINCT ON, where a bare name means an output first."""
        part = self.whole.part(node)
        if part.position and part.position <= len(outputs):
            slot = outputs[part.position - 1][1]
        elif part.name and _is_output(part.name, outputs):
            slot = scope.with_aliases(outputs).aliases[fold(part.name.parts[0])]
        else:
            slot = (part.name and scope.slot(part.name)) or self.value(part, scope)
        self.query.uses.add(slot)
        return slot

    def _group_keys(
        self, group: exp.Group | None, outputs: list[Named], computed: dict[Slot, Expression], scope: Scope
    ) -> frozenset[Subject]:
        if group is None:
            return frozenset()
        only_known_arguments(group, "expressions", "all")
        if group.args.get("all"):
            keys = [slot for _, slot in outputs if not (slot in computed and computed[slot].has_aggregate)]
            # In `a + sum(b)`, a is a key as well.
            self.query.uses.update(slot for _, slot in outputs if slot in keys or _mixes(computed[slot]))
            return frozenset(map(Subject.of, keys))
        keys = []
        for key in group.expressions:
            if any(isinstance(inner, exp.Literal) for inner in own_nodes(key)) and _is_grouping_set(key):
                self.query.uses.update(slot for _, slot in outputs)
            part = self.whole.part(key)
            if part.position and part.position <= len(outputs):
                keys.append(outputs[part.position - 1][1])
            else:
                keys.append((part.name and scope.slot(part.name)) or self.value(part, scope))
        self.query.uses.update(keys)
        return frozenset() if any(map(_is_grouping_set, group.expressions)) else frozenset(map(Subject.of, keys))

    def _partition_keys(self, node: exp.Select, windows: list[exp.Window], scope: Scope) -> frozenset[Subject]:
        definitions = {fold(window.name): window for window in node.args.get("windows") or ()}
        for definition in definitions.values():
            self.query.uses.add(self.value(self.whole.part(definition), scope))
        shared: frozenset[Subject] | None = None
        for window in windows:
            definition = definitions.get(fold(window.alias), window)
            keys = window.args.get("partition_by") or definition.args.get("partition_by") or ()
            subjects = frozenset(filter(None, (read_subject(self.whole.part(key), scope.slot) for key in keys)))
            shared = subjects if shared is None else shared & subjects
        return shared or frozenset()


def _among(slot: Slot, other: Slot) -> list[Predicate]:
    return [AmongKeys(slot, other.output)] if other.output and keeps_values(slot.type, other.type) else []


def _is_output(name: Name | None, outputs: list[Named]) -> bool:
    slots = named(outputs, name.parts[0]) if name and len(name.parts) == 1 else []
    return bool(slots) and not any(slot.unaliased for slot in slots)


def _is_grouping_set(node: exp.Expr) -> bool:
    return isinstance(node, exp.Rollup | exp.Cube | exp.GroupingSets | exp.Tuple)


def _mixes(expression: Expression) -> bool:
    """Whether an aggregate expression has a column outside its aggregates."""
    outside = expression.node.dfs(prune=is_aggregate)
    return any(isinstance(node, exp.Column) for node in outside)


def _deduplicates(windows: list[exp.Window], qualify: exp.Expr | None) -> bool:
    """Whether the only window is that of `QUALIFY row_number() OVER (PARTITION BY ...) = 1`."""
    test = qualify and unwrap(qualify.this)
    if not isinstance(test, exp.EQ) or len(windows) != 1 or unwrap(test.this) is not windows[0]:
        return False
    is_first = isinstance(test.expression, exp.Literal) and test.expression.name == "1"
    return is_first and call_name(windows[0].this) == "row_number" and bool(windows[0].args.get("partition_by"))
