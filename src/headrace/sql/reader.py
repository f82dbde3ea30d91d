"""Reads the SQL of a joint into relations: queries, CTEs, set operations and FROM. selects.py reads the rest."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from sqlglot import exp

from headrace.errors import Place
from headrace.sql.expression import Expression, call_name
from headrace.sql.predicates import Opaque, Pair
from headrace.sql.quoting import fold, quote_name
from headrace.sql.relations import Clause, Combine, Generated, Join, JoinKind, Query, Read, Relation, Step
from headrace.sql.scopes import Binding, CannotSee, Named, Scope, named
from headrace.sql.selects import Block, Rows, only_known_arguments
from headrace.sql.slots import Slot
from headrace.sql.syntax import Syntax, is_query

TypesOf = Callable[[str], list[str] | None]


@dataclass(frozen=True)
class _Context:
    relations: Mapping[str, Relation]
    """The CTEs in sight, by folded name."""
    prefixes: tuple[str, ...] = ()
    """The WITH clauses in sight, outermost first, to have a part of the query typed."""


def read_query(syntax: Syntax, place: Place, joints: Mapping[str, Relation], types_of: TypesOf) -> Query:
    """`joints` is keyed by folded name. `types_of` asks the engine about a query. Raises CannotSee or Unparsable."""
    tree = syntax.statement()
    reader = _Reader(Expression(syntax, tree), place, joints, types_of)
    rows = reader.rows(tree, _Context({}), None)
    reader.query.relations.append(rows.relation())
    doubtful = syntax.unexplained_words(tree)
    for step in reader.query.steps():
        if isinstance(step, Read):
            reader.query.uses.update(slot for slot in step.columns if fold(slot.name) in doubtful)
    return reader.query


class _Reader:
    def __init__(self, whole: Expression, place: Place, joints: Mapping[str, Relation], types_of: TypesOf) -> None:
        self.whole = whole
        self.place = place
        self.joints = joints
        self.types_of = types_of
        self.query = Query([])
        self.unpacked: set[int] = set()

    def block(self, context: _Context) -> Block:
        return Block(self.whole, self.place, self.query, lambda node, scope: self.rows(node, context, scope))

    def rows(self, node: exp.Expr, context: _Context, outer: Scope | None) -> Rows:
        around = context
        context = self._with_ctes(node, context, outer)
        block = self.block(context)
        if isinstance(node, exp.Select):
            source = node.args.get("from_")
            if source is None:
                return block.select(node, Generated(()), Scope(parent=outer))
            return block.select(node, *self._joined(source.this, node.args.get("joins") or [], context, outer))
        if isinstance(node, exp.SetOperation):
            only_known_arguments(node, "this", "expression", "distinct", "by_name", "with_", "order", "limit", "offset")
            return block.tail(node, self._combine(node, context, outer, self._types(node, around)), outer)
        if isinstance(node, exp.Subquery):
            only_known_arguments(node, "this", "alias", "with_", "order", "limit", "offset", "joins")
            return block.tail(node, self.rows(node.this, context, outer), outer)
        if isinstance(node, exp.Values):
            only_known_arguments(node, "expressions", "alias")
            width = len(node.expressions[0].expressions)
            return self._generated(node.expressions, [f"col{i}" for i in range(width)], context, outer)
        raise CannotSee(node.key.upper())

    def _with_ctes(self, node: exp.Expr, context: _Context, outer: Scope | None) -> _Context:
        clause = node.args.get("with_")
        if not clause:
            return context
        if clause.args.get("recursive"):
            raise CannotSee("a recursive CTE")
        for cte in clause.expressions:
            only_known_arguments(cte, "this", "alias", "materialized")
            rows = self.rows(cte.this, context, outer).as_table(cte.alias_column_names)
            if rows.is_open:
                raise CannotSee("a CTE with a column that has no name")
            relation = rows.relation()
            self.query.relations.append(relation)
            names = ", ".join(quote_name(name) for name, _ in rows.columns)
            prefix = f"WITH {quote_name(cte.alias)}({names}) AS ({self.whole.syntax.text(cte.this)})"
            context = _Context({**context.relations, fold(cte.alias): relation}, (*context.prefixes, prefix))
        return context

    def _types(self, node: exp.Expr, context: _Context) -> Callable[[], list[str] | None]:
        def ask() -> list[str] | None:
            sql = self.whole.syntax.text(node)
            for prefix in reversed(context.prefixes):
                sql = sql and f"{prefix} SELECT * FROM ({sql})"
            return self.types_of(sql) if sql else None

        return ask

    def _combine(
        self, node: exp.SetOperation, context: _Context, outer: Scope | None, types: Callable[[], list[str] | None]
    ) -> Rows:
        parts, first = [node.expression], node.this
        while type(first) is type(node) is exp.Union and _flags(first) == _flags(node) and not _has_tail(first):
            parts.append(first.expression)
            first = first.this
        branches = [self.rows(part, context, outer) for part in [first, *reversed(parts)]]
        by_name = bool(node.args.get("by_name"))
        if by_name and any(branch.as_table([]).is_open for branch in branches):
            raise CannotSee("UNION BY NAME over a column that has no name")
        columns: dict[str | int, tuple[str, dict[int, Slot]]] = {}
        for number, branch in enumerate(branches):
            for position, (name, slot) in enumerate(branch.columns):
                columns.setdefault(fold(name) if by_name else position, (name, {}))[1][number] = slot
        slots = [Slot.made_from(name, given.values()) for name, given in columns.values()]
        given_types = [{slot.type for slot in column.needs} for column in slots]
        is_plain = all(len(kinds) == 1 and None not in kinds for kinds in given_types)
        kinds = [kinds.pop() for kinds in given_types] if is_plain else types() or []
        for position, slot in enumerate(slots):
            slot.type, slot.computed = kinds[position] if kinds else None, False
        mappings = [
            {slot: given[number] for slot, (_, given) in zip(slots, columns.values(), strict=True) if number in given}
            for number in range(len(branches))
        ]
        union_all = isinstance(node, exp.Union) and not node.args.get("distinct")
        if not union_all:
            self.query.uses.update(slots)
        step = Combine(tuple(slots), tuple(zip((b.step for b in branches), mappings, strict=True)), union_all)
        return Rows(step, [(slot.name, slot) for slot in slots])

    def _generated(self, arguments: list[exp.Expr], names: list[str], context: _Context, outer: Scope | None) -> Rows:
        for argument in arguments:
            self.query.uses.add(self.block(context).value(self.whole.part(argument), Scope(parent=outer)))
        slots = tuple(Slot(name, computed=True) for name in names)
        return Rows(Generated(slots), [(slot.name, slot) for slot in slots])

    def _joined(
        self, first: exp.Expr, joins: list[exp.Join], context: _Context, outer: Scope | None
    ) -> tuple[Step, Scope]:
        """A comma binds more loosely than JOIN: `a, b RIGHT JOIN c` joins b to c first."""
        done: tuple[Step, Scope] | None = None
        around = outer
        step, scope = self._table(first, context, around)
        for join in joins:
            only_known_arguments(join, "this", "on", "using", "side", "kind", "method")
            if any(join.args.get(key) for key in ("on", "using", "side", "kind", "method")):
                step, scope = self._join(step, scope, join, context, around)
            else:
                done = _crossed(done, step, scope, outer)
                around = done[1]
                step, scope = self._table(join.this, context, around)
        return _crossed(done, step, scope, outer)

    def _join(
        self, left: Step, seen: Scope, join: exp.Join, context: _Context, outer: Scope | None
    ) -> tuple[Step, Scope]:
        if join.method in ("NATURAL", "POSITIONAL"):
            raise CannotSee(f"a {join.method} JOIN")
        kind = _join_kind(join)
        right, added = self._table(join.this, context, seen)
        star, rest, clauses = list(seen.star), list(added.star), []
        for name in (key.name for key in join.args.get("using") or ()):
            ours, theirs = named(star, name), named(rest, name)
            if len(ours) != 1 or len(theirs) != 1 or (kind == "asof" and join.side not in ("", "LEFT")):
                raise CannotSee("USING with a column that is not plainly on both sides")
            value = Slot.made_from(name, (ours[0], theirs[0]))
            merged = {"right": theirs[0], "full": value}.get(kind, ours[0])
            star = [(label, merged if fold(label) == fold(name) else slot) for label, slot in star]
            rest = [(label, slot) for label, slot in rest if fold(label) != fold(name)]
            predicate = Opaque("it is part of an ASOF JOIN") if kind == "asof" else Pair(ours[0], "=", theirs[0])
            clauses.append(Clause(f"USING ({name})", self.place, predicate, value))
            self.query.uses.add(value)
        both = Scope(seen.bindings + added.bindings, (*star, *rest), outer)
        if condition := join.args.get("on"):
            clauses += self.block(context).clauses(condition, both)
        return Join(left, right, kind, tuple(clauses)), seen if kind in ("semi", "anti") else both

    def _table(self, node: exp.Expr, context: _Context, outer: Scope | None) -> tuple[Step, Scope]:
        if (joins := node.args.get("joins")) and id(node) not in self.unpacked:
            self.unpacked.add(id(node))
            return self._joined(node, joins, context, outer)
        if isinstance(node, exp.Subquery) and not _holds_query(node):
            only_known_arguments(node, "this", "joins")
            return self._table(node.this, context, outer)
        name, labels = node.alias, node.alias_column_names
        if isinstance(node, exp.Lateral):
            only_known_arguments(node, "this", "alias")
            node = node.this
            name, labels = name or node.alias, labels or node.alias_column_names
        if isinstance(node, exp.Table):
            only_known_arguments(node, "this", "alias", "joins")
            node = node.this
        if isinstance(node, exp.Identifier):
            target = context.relations.get(fold(node.name)) or self.joints.get(fold(node.name))
            if target is None:
                raise CannotSee(f"the table {node.name}")
            read = Read.of(target)
            name, rows = name or node.name, Rows(read, [(slot.name, slot) for slot in read.columns]).as_table(labels)
        elif is_query(node):
            rows = self.rows(node, context, outer).as_table(labels)
        elif isinstance(node, exp.Unnest) or call_name(node) in ("unnest", "range", "generate_series"):
            rows = replace(self._generated(node.expressions, labels, context, outer), is_open=True)
        else:
            raise CannotSee("a table function")
        columns = tuple(rows.columns)
        return rows.step, Scope((Binding(name, columns, rows.is_open),), columns, outer)


def _crossed(done: tuple[Step, Scope] | None, step: Step, scope: Scope, outer: Scope | None) -> tuple[Step, Scope]:
    if done is None:
        return step, replace(scope, parent=outer)
    star: tuple[Named, ...] = done[1].star + scope.star
    return Join(done[0], step, "inner"), Scope(done[1].bindings + scope.bindings, star, outer)


def _join_kind(join: exp.Join) -> JoinKind:
    if join.method == "ASOF":
        if join.kind in ("SEMI", "ANTI"):
            raise CannotSee(f"an ASOF {join.kind} JOIN")
        return "asof"
    kinds: dict[tuple[str, str], JoinKind] = {
        ("", ""): "inner",
        ("", "INNER"): "inner",
        ("", "CROSS"): "inner",
        ("", "SEMI"): "semi",
        ("", "ANTI"): "anti",
        ("LEFT", ""): "left",
        ("RIGHT", ""): "right",
        ("FULL", ""): "full",
    }
    kind = kinds.get((join.side, "" if join.kind == "OUTER" else join.kind))
    if kind is None or join.method:
        raise CannotSee(f"a {join.method} {join.side} {join.kind} JOIN")
    return kind


def _holds_query(node: exp.Expr) -> bool:
    while isinstance(node, exp.Subquery):
        node = node.this
        if node.args.get("joins") and not isinstance(node, exp.Select):
            return False
    return is_query(node)


def _flags(node: exp.Expr) -> tuple[bool, bool]:
    return bool(node.args.get("distinct")), bool(node.args.get("by_name"))


def _has_tail(node: exp.Expr) -> bool:
    return any(node.args.get(key) for key in ("with_", "order", "limit", "offset"))
