"""Resolves and checks the names in a source joint, by the rules of a source, giving its columns and steps."""

import re
from collections.abc import Iterable, Iterator, Mapping

from headrace.classes import dataclass
from headrace.contract.engine import Column
from headrace.errors import Code, Diagnostic, Diagnostics, Place, ProjectError, suggest, warning
from headrace.plan.hints import unknown_column_hint
from headrace.spec.column_names import cleaned
from headrace.spec.model import SourceJoint, Watermark
from headrace.sql import relations
from headrace.sql.column_refs import ColumnRef, Origin
from headrace.sql.expression import Expression, Name
from headrace.sql.native import columns_in
from headrace.sql.nodes import whole_number
from headrace.sql.predicates import read_predicate
from headrace.sql.quoting import fold, quote_name
from headrace.sql.relations import Barrier, Clause, OrderKey, PlanStep, QueryPlan, Subplan, TableScan, Where
from headrace.sql.selection import SELF, Item, Ordering, Star
from headrace.sql.selects import describe, formula_of, with_fields
from headrace.sql.vocabulary import BARE_FUNCTIONS, CLOCKS
from headrace.state.marks import Kind

_KINDS: dict[Kind, str] = {
    "number": r"U?(TINY|SMALL|BIG|HUGE)INT|U?INTEGER|FLOAT|DOUBLE|DECIMAL\(.*\)",
    "time": r"DATE|TIMESTAMP[\w ]*",
    "text": "VARCHAR|UUID",
}
_NOT_COLUMNS = ("current_role", "current_schema", "session_user", "system_user", "user", "utc_date", "utc_timestamp")


@dataclass(frozen=True)
class Declared:
    """An expression of the source, where it was written, and the names in it that mean nothing."""

    expression: Expression
    place: Place
    is_filter: bool
    unknown: tuple[str, ...]


@dataclass(frozen=True)
class ResolvedSource:
    """A source joint with its names resolved to columns."""

    joint: SourceJoint
    base: tuple[ColumnRef, ...]
    """The table's columns; when those are unknown, the ones that the source names."""
    outputs: tuple[tuple[str, ColumnRef], ...]
    clauses: tuple[Clause, ...]
    order: tuple[OrderKey, ...]
    """Under an `unexpanded` star, `ORDER BY ALL` lacks that star's keys."""
    declared: dict[ColumnRef, Declared]
    """Each computed column and each clause, in the order written."""
    unexpanded: Star | None
    """A star over a table whose columns are unknown."""
    watermarks: tuple[ColumnRef, ...] = ()

    def columns_named_as_functions(self) -> Iterator[tuple[str, Place]]:
        """Yield each word of the filter, such as `current_date`, that names a column only because the table has it."""
        clocks = CLOCKS.keys() & BARE_FUNCTIONS.keys()
        for declared in self.declared.values():
            for name in declared.expression.names:
                if declared.is_filter and len(name.parts) == 1 and fold(name.parts[0]) in clocks:
                    yield name.parts[0], declared.place

    def query(self) -> QueryPlan:
        selection = self.joint.selection
        step: PlanStep = Where(TableScan(self.base, self.joint.name), self.clauses)
        if any(ref.volatile for ref in self.declared):
            step = Barrier(step, frozenset(), "volatile expression")
        if selection.distinct:
            step = relations.Distinct(step, frozenset(ref for _, ref in self.outputs))
        if self.order:
            step = relations.Sort(step, self.order)
        if selection.limit:
            step = relations.Limit(step, selection.limit)
        return QueryPlan([Subplan(step, [(name, ref.type, ref) for name, ref in self.outputs], self.joint.name)])


def check_watermark_types(watermark: Watermark, types: Mapping[str, str | None]) -> None:
    kinds = []
    for name, type_name in types.items():
        kind = next((kind for kind, pattern in _KINDS.items() if re.fullmatch(pattern, type_name or "")), None)
        if type_name and kind is None:
            message = f"The watermark column '{name}' has the type {type_name}."
            hint = "Use a column of timestamps, dates, numbers or text."
            raise ProjectError(Code.BAD_WATERMARK, message, hint, watermark.place)
        kinds.append(kind)
    lookback = watermark.overlap.lookback
    if lookback and not any(kind is None or lookback.fits(kind) for kind in kinds):
        message = f"The look-back '{lookback.text}' does not fit {', '.join(f'{n} ({t})' for n, t in types.items())}."
        hint = "Give a time, such as '3 days', for a column of times; give a number for a column of numbers."
        raise ProjectError(Code.BAD_WATERMARK, message, hint, watermark.place)


def unknown_column(joint: SourceJoint, name: str, known: Iterable[str], place: Place, sql: str = "") -> Diagnostic:
    message = f"The table of '{joint.label}' has no column '{name}'."
    return warning(Code.UNKNOWN_COLUMN, message, unknown_column_hint(name, known, sql), place)


class SourceResolver:
    """Resolves the names of one source. `columns` is None when those of its table are unknown."""

    def __init__(self, joint: SourceJoint, columns: list[Column] | None, hidden: set[str], problems: Diagnostics):
        self.joint = joint
        self.is_known = columns is not None
        self.hidden = hidden
        self.problems = problems
        self.base = {fold(column.name): self._base_ref(column) for column in columns or ()}
        self.outputs: dict[str, tuple[str, ColumnRef]] = {}
        self.declared: dict[ColumnRef, Declared] = {}
        selection = joint.selection
        self.qualifiers = {SELF, fold(selection.alias or selection.table[-1])}

    def _base_ref(self, column: Column) -> ColumnRef:
        origin = Origin(self.joint.name, column.name)
        return ColumnRef(column.name, column.type, base=origin, sources=frozenset([self.joint.name]))

    def resolve(self) -> ResolvedSource:
        selection = self.joint.selection
        for item in selection.items:
            for name, ref in self._expand(item) if isinstance(item, Star) else [(item.name, self._column(item))]:
                if fold(name) in self.outputs:
                    message = f"The source has two columns named '{name}'."
                    self.problems.error(Code.DUPLICATE_COLUMN, message, "Rename or remove one.", item.place)
                self.outputs[fold(name)] = (name, ref)
        clauses = []
        for conjunct in selection.filter:
            expression = conjunct.expression.where(self._may_name)
            value = self._computed("", expression, conjunct.place, in_filter=True)
            predicate = read_predicate(expression, lambda name: self._ref(name, in_filter=True))
            clauses.append(Clause(expression.text, conjunct.place, predicate, value))
        order = tuple(OrderKey(ref, by.descending, by.nulls_first) for by in selection.order for ref in self._keys(by))
        star = next((item for item in selection.items if isinstance(item, Star) and not self.is_known), None)
        outputs = tuple(self.outputs.values())
        watermarks: tuple[ColumnRef, ...] = ()
        with self.problems.collect():
            watermarks = self._watermarks(self.joint.watermark, order) if self.joint.watermark else ()
        base = tuple(self.base.values())
        return ResolvedSource(self.joint, base, outputs, tuple(clauses), order, self.declared, star, watermarks)

    def put_output(self, name: str, expression: Expression, place: Place) -> None:
        """Replace or add an output of the resolved source. The names in `expression` mean its outputs."""
        self.outputs[fold(name)] = (name, self._computed(name, expression, place))

    def _watermarks(self, watermark: Watermark, order: tuple[OrderKey, ...]) -> tuple[ColumnRef, ...]:
        """Resolve the watermark columns. As in the filter, a name means the table's column first."""
        refs = []
        for name in watermark.columns:
            alike = (ref for ref in self.base.values() if cleaned(ref.name, watermark.column_names) == name)
            ref = self._ref(Name((name,), name), in_filter=True) or next(alike, None)
            if ref is None or ref.computed:
                owner = "query" if self.joint.table.query else "table"
                message = f"The {owner} of '{self.joint.label}' does not return the watermark column '{name}'."
                hint = suggest(name, (found.name for found in self.base.values()))
                hint = "A watermark cannot be computed after the read." if ref else hint
                raise ProjectError(Code.BAD_WATERMARK, message, f"{hint} Or return it from a query.", watermark.place)
            refs.append(ref)
        check_watermark_types(watermark, {ref.name: ref.type for ref in refs})
        if self.joint.selection.limit and (len(refs) > 1 or order[:1] not in ((), (OrderKey(refs[0]),))):
            message = "A limit on an incremental source means its oldest new rows, by one watermark column."
            hint = "Keep a single watermark column and no ORDER BY, or remove the limit."
            raise ProjectError(Code.BAD_WATERMARK, message, hint, watermark.place)
        return tuple(refs)

    def _expand(self, star: Star) -> list[tuple[str, ColumnRef]]:
        if not self.is_known:
            return []
        for name in (*star.exclude, *star.replace, *star.rename):
            if fold(name) not in self.base:
                self.problems.append(unknown_column(self.joint, name, (r.name for r in self.base.values()), star.place))
        excluded = {*map(fold, star.exclude), *map(fold, self.hidden)}
        replaced = {fold(name): Item(name, expression, star.place) for name, expression in star.replace.items()}
        renamed = {fold(old): new for old, new in star.rename.items()}
        return [
            (renamed.get(key, ref.name), self._column(replaced[key]) if key in replaced else ref)
            for key, ref in self.base.items()
            if key not in excluded
        ]

    def _may_name(self, word: str) -> bool:
        """Whether a word such as `current_date` names a column. In an unknown table, only `user` is taken to."""
        return word in self.base or word in self.outputs or (word == "user" and not self.is_known)

    def _column(self, item: Item) -> ColumnRef:
        expression = item.expression.where(self._may_name)
        for name in expression.names:
            key = fold(name.parts[0])
            if key in self.outputs and key in self.base and self.outputs[key][1] is not self.base[key]:
                message = (
                    f"In '{item.name}', '{name.parts[0]}' means the output of that name declared above it, "
                    "not the table's column."
                )
                hint = f"For the table's column write {SELF}.{name.text}; to be rid of this warning, rename the output."
                self.problems.append(warning(Code.HIDDEN_COLUMN, message, hint, item.place))
        plain = expression.name
        return (plain and self._ref(plain)) or self._computed(item.name, expression, item.place)

    def _keys(self, key: Ordering) -> list[ColumnRef]:
        refs = [ref for _, ref in self.outputs.values()]
        if key.expression is None:
            return refs
        expression, position = key.expression.where(self._may_name), whole_number(key.expression.node)
        if position and position <= len(refs):
            return [refs[position - 1]]
        if position is not None and self.is_known:
            message = f"ORDER BY {position} is not the position of a column."
            self.problems.error(Code.SOURCE_CLAUSE, message, f"Use 1 to {len(refs)}, or a name.", key.place)
        name = expression.name
        return [(name and self._ref(name)) or self._computed("", expression, key.place)]

    def _computed(self, label: str, expression: Expression, place: Place, in_filter: bool = False) -> ColumnRef:
        found = {name: self._find(name, in_filter) for name in expression.names}
        variables = expression.variables
        for name, meant in found.items():
            if meant and not meant[0].computed and fold(meant[0].name) in variables:
                found[name] = self._copy(meant[0], place), meant[1]
        formula = formula_of(expression, lambda name: with_fields(*at) if (at := found[name]) else (name.text,))
        ref = ColumnRef.made_from(label, (at[0] for at in found.values() if at), formula)
        describe(ref, expression, lambda name: self._ref(name, in_filter))
        unknown = tuple(self._unqualified(name)[0] for name, at in found.items() if at is None)
        self.declared[ref] = Declared(expression, place, in_filter, unknown)
        return ref

    def _copy(self, column: ColumnRef, place: Place) -> ColumnRef:
        """Copy a column under a name that nothing hides, for a lambda whose variable has its name."""
        ref = ColumnRef.made_from(column.name, [column], (column,))
        self.declared[ref] = Declared(Expression.parse(quote_name(column.name)), place, False, ())
        return ref

    def _unqualified(self, name: Name) -> tuple[str, ...]:
        return name.parts[1:] if len(name.parts) > 1 and fold(name.parts[0]) in self.qualifiers else name.parts

    def _ref(self, name: Name, in_filter: bool = False) -> ColumnRef | None:
        found = self._find(name, in_filter)
        return found[0] if found and not found[1] else None

    def _find(self, name: Name, in_filter: bool) -> tuple[ColumnRef, tuple[str, ...]] | None:
        """Return the column and fields that a name means. Outputs hide the table's columns, except in a filter."""
        parts = self._unqualified(name)
        key = fold(parts[0])
        output = self.outputs[key][1] if key in self.outputs and parts is name.parts else None
        if not self.is_known and output is None and key not in self.base:
            self.base[key] = self._base_ref(Column(parts[0], None))
        ref = (self.base.get(key) or output) if in_filter else (output or self.base.get(key))
        return (ref, parts[1:]) if ref else None


def check_filter_columns(source: ResolvedSource, dialect: str | None, problems: Diagnostics) -> None:
    """Check a source whose columns are known. A table has system columns too, so there the database judges."""
    joint = source.joint
    named = [(name, found.place) for found in source.declared.values() if found.is_filter for name in found.unknown]
    if joint.native_filter and dialect:
        known = {fold(ref.name) for ref in source.base}
        names = columns_in(joint.native_filter.sql, dialect)
        named += [(name, joint.native_filter.place) for name in names if fold(name) not in known]
    is_native_query = joint.native_filter and joint.table.query and dialect
    later = "transform.filter_expression" if joint.part_of else "the WHERE of a SQL joint"
    for name, place in dict.fromkeys(named):
        if fold(name) in map(fold, joint.added_columns):
            message = f"The source's filter names '{name}', which a transform adds after the read."
            problems.error(Code.FILTER_TOO_EARLY, message, f"Move the condition to {later}.", place)
        elif is_native_query and fold(name) not in _NOT_COLUMNS:
            message = f"The source's filter names '{name}', which the query does not return: it is hidden inside."
            hint = f"Return it from the query, or filter inside the query. A computed column is filtered in {later}."
            problems.error(Code.FILTER_TOO_EARLY, message, hint, place)
