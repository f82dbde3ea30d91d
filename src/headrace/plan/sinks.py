"""What each sink is to get: its write mode, checked against its columns, and the inputs that come in increments."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import astuple, field, replace
from hashlib import sha256

from headrace.classes import dataclass
from headrace.contract import Mode, Write
from headrace.date_folders import DATE_FOLDERS
from headrace.errors import Code, Diagnostic, Diagnostics, ProjectError, suggest, warning
from headrace.plan.compile import Compiled, CompiledJoint
from headrace.plan.expressions import expression_digests
from headrace.plan.lineage import Lineage, LineageTracer, Untraceable
from headrace.plan.mirrors import MirrorPlan, plan_mirror
from headrace.plan.query_watermarks import check_query_watermarks
from headrace.plan.sources import ResolvedSource, check_watermark_types
from headrace.plan.windows import window_columns
from headrace.spec.column_names import AUDIT_COLUMNS, CREATED_AT
from headrace.spec.model import SinkJoint, SourceJoint, Watermark
from headrace.sql.column_refs import ColumnRef, Subject, closure
from headrace.sql.native import embeddable_filter, one_line, rows_digest, tables_in, uses_clock
from headrace.sql.quoting import fold
from headrace.state.checkpoint import Filters
from headrace.state.transitions import Overlap
from headrace.tables import REPLACING

_LOAD_FIRST = "Load the rows into a table first, and read that; or, if this is meant, give the sink per_batch: true."


@dataclass(frozen=True)
class SinkKey:
    """A key or partition column of the sink, in terms of the source's table."""

    sql: str
    subject: Subject | None


@dataclass(frozen=True)
class IncrementalInput:
    """An input that a sink gets in increments. `source` is None when the marks come from the sink's own rows."""

    source: ResolvedSource | None
    table: str
    """Tells this input from another under the same name."""
    columns: tuple[str, ...]
    overlap: Overlap
    basis: tuple[str, ...]
    """The columns that tell one row from another. Empty while only the rows can tell which there are."""
    filters: Filters
    dialect: str | None = None
    keys: tuple[SinkKey, ...] | None = None
    """The sink's keys over the source. None unless all can be traced."""
    expressions: Mapping[str, str] = field(default_factory=dict)
    """As `StreamState.expressions`."""

    @property
    def name(self) -> str:
        return self.source.joint.label if self.source else ""

    @property
    def limit(self) -> int | None:
        return self.source.joint.selection.limit if self.source else None


@dataclass(frozen=True)
class SinkPlan:
    """How a sink is written, and which of its inputs are incremental."""

    joint: SinkJoint
    write: Write
    increments: tuple[IncrementalInput, ...] = ()
    latest_by: tuple[str, ...] = ()
    """Columns of the sink's rows that choose among the rows of one key."""
    effective_column: str | None = None
    mirror: MirrorPlan | None = None
    window_columns: tuple[str, ...] = ()
    """If it `replaces_window`, those of its columns that hold the source's watermarks."""

    @property
    def is_keyed(self) -> bool:
        return self.write.mode in (Mode.MERGE, Mode.SCD2)


def plan_sinks(
    compiled: Compiled, dialects: Mapping[str, str | None], primary_keys: Mapping[str, tuple[str, ...]]
) -> dict[str, SinkPlan]:
    """Plan each sink. `dialects` and `primary_keys` are by source. Problems go to `compiled.diagnostics`."""
    plans = {}
    for name, sink in compiled.joints.items():
        if isinstance(sink.joint, SinkJoint):
            problems = Diagnostics()
            with problems.collect(sink.joint.place):
                plans[name] = plan = _Planner(compiled, sink, sink.joint, dialects).plan()
                if settings := sink.joint.mirror:
                    mirror = plan_mirror(compiled, sink, settings, plan.write.keys, primary_keys)
                    plans[name] = replace(plan, mirror=mirror)
            if problems and sink.joint.is_replicated:
                problems[:] = (found.as_warning() for found in problems)
                compiled.joints[name] = replace(sink, obstacles=tuple(problems))
            compiled.diagnostics.extend(problems)
    compiled.diagnostics.extend(_overwritten([plan.joint for plan in plans.values()]))
    return plans


def _overwritten(sinks: list[SinkJoint]) -> Iterator[Diagnostic]:
    """Warn of each sink that replaces a table which another one writes."""
    writers: dict[object, list[SinkJoint]] = {}
    for sink in sinks:
        writers.setdefault((sink.storage_name or sink.catalog, sink.table.table), []).append(sink)
    for sink in sinks:
        table, configure = sink.table, sink.settings.get("configure")
        others = (other for other in writers[sink.storage_name or sink.catalog, table.table] if other is not sink)
        rivals = (other for other in others if (other.table, other.settings.get("configure")) == (table, configure))
        if sink.write.mode in REPLACING and (rival := next(rivals, None)):
            message = f"'{sink.label}' replaces a table that '{rival.label}' writes too, and removes those rows."
            hint = "Give each its own table, or let both append or merge."
            yield warning(Code.PARTIAL_REPLACE, message, hint, sink.place)


def _stale_rows(sink: SinkJoint, source: SourceJoint) -> Diagnostic:
    message = (
        f"'{sink.label}' merges the filtered rows of the incremental source '{source.label}': "
        "a row that stops passing the filter stays in the sink as it last passed."
    )
    hint = "To remove such rows, and deleted ones, use the mode mirror."
    return warning(Code.STALE_ROWS, message, hint, sink.where("write_strategy"))


class _Planner:
    def __init__(self, compiled: Compiled, sink: CompiledJoint, joint: SinkJoint, dialects: Mapping[str, str | None]):
        self.compiled = compiled
        self.sink = sink
        self.joint = joint
        self.dialects = dialects
        self.outputs = {fold(name): (name, ref) for name, _, ref in sink.query.result.columns}
        self.place = joint.where("write_strategy")

    def plan(self) -> SinkPlan:
        joint = self.joint
        if joint.mirror and joint.table.options.get(DATE_FOLDERS) and not joint.write.partition_by:
            message = f"'{joint.label}' is a mirror, which is one table, and cannot be written to dated folders."
            raise ProjectError(Code.UNSUPPORTED, message, "Replace or append, or remove the pattern.", self.place)
        keys, partition_by = self._named(joint.write.keys), self._named(joint.write.partition_by)
        write = replace(joint.write, keys=keys, partition_by=partition_by)
        if joint.audit_columns and write.mode in (Mode.MERGE, Mode.SCD2):
            write = replace(write, uncompared=AUDIT_COLUMNS, insert_only=(CREATED_AT,))
        effective = self._named([joint.effective_column])[0] if joint.effective_column else None
        if write.versions:
            for name in astuple(write.versions):
                if fold(name) in self.outputs and not name == write.versions.valid_from == effective:
                    message = f"The rows have a column '{name}', which scd2 keeps for itself."
                    raise ProjectError(Code.DUPLICATE_COLUMN, message, "Rename or drop it.", self.place)
        sources = {
            name: (source, tuple(ref.name for ref in source.watermarks), watermark.overlap)
            for name in self.compiled.graph.ancestry([joint.name])
            if write.incremental
            and (source := self.compiled.joints[name].source)
            and (watermark := source.joint.watermark)
        }
        increments = self._own(joint.watermark, sources) if joint.watermark else []
        tracer = LineageTracer(self.compiled, joint.name, sources) if sources else None
        carried: list[tuple[str, ...]] = []
        for name, (source, columns, overlap) in sources.items():
            assert tracer is not None
            lineage = tracer.of(name)
            self._require_row_wise(lineage, source.joint)
            increments.insert(len(carried), self._increment(source, columns, overlap, lineage, write))
            carried.append(self._carrying(lineage, columns))
            if write.mode == Mode.MERGE and (source.joint.native_filter or source.clauses or lineage.is_filtered):
                self.compiled.diagnostics.append(_stale_rows(joint, source.joint))
        if increments and not joint.per_batch:
            check_query_watermarks(self.compiled, joint.name)
        if increments and write.mode in REPLACING:
            message = (
                f"'{joint.label}' is replaced by each run, but its input is incremental: it will hold one run's rows."
            )
            hint = "Use mirror, append or merge; or remove the watermark, to copy everything each time."
            self.compiled.diagnostics.append(warning(Code.PARTIAL_REPLACE, message, hint, self.place))
        latest_by = carried[0] if len(set(carried)) == 1 else ()
        plan = SinkPlan(joint, write, tuple(increments), (*latest_by, *filter(None, [effective])), effective)
        if joint.replaces_window and self.sink.columns is not None:
            inputs = [(tracer.of(name), columns) for name, (_, columns, _) in sources.items() if tracer]
            return replace(plan, window_columns=window_columns(self.sink, inputs))
        return plan

    def _named(self, names: Iterable[str]) -> tuple[str, ...]:
        if self.sink.columns is None:
            return tuple(names)
        if unknown := [name for name in names if fold(name) not in self.outputs]:
            hint = suggest(unknown[0], (column.name for column in self.sink.columns))
            message = f"The rows of '{self.joint.label}' have no column '{unknown[0]}'."
            raise ProjectError(Code.UNKNOWN_COLUMN, message, hint, self.place)
        return tuple(dict.fromkeys(self.outputs[fold(name)][0] for name in names))

    def _own(
        self, watermark: Watermark, sources: dict[str, tuple[ResolvedSource, tuple[str, ...], Overlap]]
    ) -> list[IncrementalInput]:
        """Plan `incremental_append`: it tracks its column's source if rows come one by one, or else its own rows."""
        [column] = self._named(watermark.columns)
        if self.sink.columns is None:
            return [IncrementalInput(None, "", (column,), watermark.overlap, (), Filters(opaque="Python"))]
        ref = self.outputs[fold(column)][1]
        kind = next(found.type for found in self.sink.columns or () if found.name == column)
        check_watermark_types(watermark, {column: kind})
        if ref.base and (source := self.compiled.joints[ref.base.source].source):
            name, base = source.joint.name, (ref.base.column,)
            if name in sources and sources[name][1] == base:
                sources[name] = source, base, sources[name][2] if watermark.overlap == Overlap() else watermark.overlap
                return []
            lineage = LineageTracer(self.compiled, self.joint.name, [name, *sources]).of(name)
            is_plain = lineage.opaque in (None, "a join") and not lineage.needs_all_rows
            if is_plain and not (name in sources or source.joint.selection.limit):
                sources[name] = source, base, watermark.overlap
                return []
        basis = tuple(name for name, ref in self.outputs.values() if name == column or is_steady(ref))
        steps = (step for joint in self.compiled.ancestry([self.joint.name]) for step in joint.query.steps())
        texts = tuple(clause.sql for step in steps for clause in getattr(step, "clauses", ()))
        filters = Filters(downstream=texts, opaque="a watermark column that is not a plain column of one source")
        digests = expression_digests(self.compiled, self.joint.name, {}, self.dialects)
        return [IncrementalInput(None, "", (column,), watermark.overlap, basis, filters, expressions=digests)]

    def _require_row_wise(self, lineage: Lineage, source: SourceJoint) -> None:
        if lineage.needs_all_rows and not self.joint.per_batch:
            step, joint = lineage.needs_all_rows
            message = (
                f"'{joint.joint.label}' has {step}, which would see only one run's rows of the incremental source "
                f"'{source.label}'."
            )
            raise ProjectError(Code.NEEDS_ALL_ROWS, message, _LOAD_FIRST, joint.joint.place)

    def _increment(
        self, source: ResolvedSource, columns: tuple[str, ...], overlap: Overlap, lineage: Lineage, write: Write
    ) -> IncrementalInput:
        dialect = self.dialects.get(source.joint.name)
        replaced = AUDIT_COLUMNS if self.joint.audit_columns else ()
        declared = closure(ref for name, ref in source.outputs if fold(name) not in replaced)
        basis = tuple(sorted(ref.name for ref in source.base if ref in declared or ref.name in columns))
        try:
            refs = [self.outputs[fold(name)][1] for name in write.keys if fold(name) in self.outputs]
            keys = tuple(SinkKey(lineage.formula(ref), lineage.subject(ref)) for ref in refs)
            if len(refs) < len(write.keys):
                raise Untraceable(lineage.opaque or "SQL whose columns depend on its rows")
            if lineage.is_united or not all(map(is_steady, refs)):
                raise Untraceable("a union" if lineage.is_united else "now()")
        except Untraceable as error:
            if write.mode == Mode.DELETE_INSERT and self.compiled.knows_sources_of(self.joint.name):
                message = (
                    f"delete_insert must read whole partitions from the incremental source '{source.joint.label}', "
                    f"but its columns cannot be traced there through {error}."
                )
                hint = "Partition by columns of that source, or by expressions over them; or use mirror or merge."
                raise ProjectError(Code.NEEDS_ALL_ROWS, message, hint, self.place) from None
            keys = None
        filters, table = _filters(source, lineage, dialect), _identity(source.joint, dialect)
        digests = expression_digests(self.compiled, self.joint.name, lineage.branches, self.dialects)
        return IncrementalInput(source, table, columns, overlap, basis, filters, dialect, keys, digests)

    def _carrying(self, lineage: Lineage, columns: tuple[str, ...]) -> tuple[str, ...]:
        """The sink's columns that hold the watermarks; none unless all are there."""
        if self.sink.columns is None:
            # After Python only the rows tell, and a column of the watermark's name is taken to be it.
            return columns if len(columns) == 1 else ()
        holders = {}
        for name, ref in self.outputs.values():
            while not ref.base and (inner := lineage.branches.get(ref) or ref.original):
                ref = inner
            if ref.base and ref.base.source == lineage.source:
                holders[ref.base.column] = name
        return tuple(holders[column] for column in columns) if holders.keys() >= set(columns) else ()


def is_steady(ref: ColumnRef) -> bool:
    """Whether another run would compute the same value."""
    return not any(
        part.volatile or uses_clock(" ".join(p if isinstance(p, str) else "x" for p in part.formula or ()), "duckdb")
        for part in closure([ref])
    )


def _filters(source: ResolvedSource, lineage: Lineage, dialect: str | None) -> Filters:
    joint, opaque = source.joint, lineage.opaque
    formulas = []
    for clause in (clauses := (*source.clauses, *lineage.clauses)):
        try:
            formulas.append(lineage.formula(clause.value))
        except Untraceable as error:
            formulas.append(clause.sql)
            opaque = opaque or str(error)
    used = closure(clause.value for clause in clauses)
    native = joint.native_filter
    query = rows_digest(joint.table.query, dialect) if joint.table.query and dialect else None
    if joint.varied:
        query = sha256(repr([query, sorted(joint.varied.items())]).encode()).hexdigest()[:16]
    return Filters(
        query=query,
        native=one_line(embeddable_filter(native.sql, dialect), dialect) if native and dialect else None,
        source=tuple(formulas[: len(source.clauses)]),
        downstream=tuple(formulas[len(source.clauses) :]),
        columns=tuple(ref.name for ref in source.base if ref in used),
        opaque=opaque,
    )


def _identity(joint: SourceJoint, dialect: str | None) -> str:
    """Name a source's table without hosts and paths, which differ between checkouts of one project."""
    table = joint.table
    named = [table.namespace, table.table, table.function, *(table.options.get(key) for key in ("endpoint", "sheet"))]
    parts = tables_in(table.query, dialect) if table.query and dialect else [".".join(str(p) for p in named if p)]
    return f"{joint.storage_name or joint.catalog}: {', '.join(parts)}"
