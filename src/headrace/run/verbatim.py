"""Lets a cell reach a key or a text column as it was typed, where its reader would make a number or a date of it."""

from collections.abc import Iterator, Sequence

import pyarrow as pa

from headrace.classes import dataclass
from headrace.connectors.datafiles.types import plain_type
from headrace.contract import Mode
from headrace.errors import Code, Diagnostic
from headrace.plan.compile import Compiled
from headrace.plan.lineage import operands, origins_of, spelled_in
from headrace.plan.sinks import SinkPlan
from headrace.run.compiling import CompiledProject, with_schemas
from headrace.run.delivery import OpenSink
from headrace.run.session import Session
from headrace.run.workspace import Workspace
from headrace.sql.column_refs import Origin
from headrace.sql.quoting import fold
from headrace.sql.relations import OpaqueNode


@dataclass(frozen=True)
class _Arrival:
    """A source column whose type was inferred, at a place where it reaches a sink unchanged, or as part of a key."""

    origin: Origin
    inferred: pa.DataType
    is_standard: bool
    """As `Source.inferred` tells."""
    sink: str
    column: str
    is_key: bool
    stored: pa.DataType | None
    """The type of the sink's column. None if this run makes the column."""

    @property
    def wants_text(self) -> bool:
        if self.stored is None:
            return self.is_key and not self.is_standard
        return bool(self.stored == pa.string())

    @property
    def wants_type(self) -> bool:
        return self.stored is not None and not self.wants_text

    @property
    def may_change_keys(self) -> bool:
        """Whether, as inferred, two keys that were typed differently could become one, or one key become two."""
        if not self.is_key:
            return False
        if self.stored == pa.string():
            return True
        is_lossy = _has_fraction(self.inferred) and not self.is_standard
        return is_lossy and (self.stored is None or pa.types.is_integer(self.stored))


def with_verbatim_text(work: Workspace, sinks: Sequence[OpenSink], checks: Sequence[str]) -> CompiledProject:
    """Have sources give as text the columns that the sinks want so, until the job ends. Returns the project for that.

    A column keeps its type if something else needs that. Then a text column gets a warning, and a key fails its sink.
    """
    session, project = work.session, work.project
    by_origin: dict[Origin, list[_Arrival]] = {}
    for sink in sinks:
        with work.attempt(sink.name):
            for arrival in _arrivals(session, project, sink):
                by_origin.setdefault(arrival.origin, []).append(arrival)
    if not by_origin:
        return project
    names = [sink.name for sink in sinks]
    names = session.graph.ancestry([*names, *session.targets.checks_on(names), *checks])
    computed_with = operands(project, names)
    texts: dict[str, list[str]] = {}
    for origin, arrivals in by_origin.items():
        needs_type = origin in computed_with or any(arrival.wants_type for arrival in arrivals)
        if not needs_type and any(arrival.wants_text for arrival in arrivals):
            texts.setdefault(origin.source, []).append(origin.column)
            continue
        for arrival in arrivals:
            if arrival.may_change_keys:
                work.fail([arrival.sink], [_not_as_typed(session, arrival)])
            elif arrival.stored == pa.string():
                work.diagnostics.append(_not_as_typed(session, arrival).as_warning())
    schemas = {}
    for name, columns in texts.items():
        work.callback(session.storage.sources[name].keep_text, ())
        schemas[name] = session.storage.sources[name].keep_text(columns)
    retyped = with_schemas(session, project, schemas, names)
    work.diagnostics += retyped.diagnostics[len(project.diagnostics) :]
    return retyped


def _arrivals(session: Session, project: CompiledProject, sink: OpenSink) -> Iterator[_Arrival]:
    name, plan, sources = sink.name, project.sinks[sink.name], session.storage.sources
    inferred = {other: sources[other].inferred() for other in session.graph.ancestry([name]) if other in sources}
    if not any(inferred.values()):
        return
    reaching = [
        (pa.field(column, _type_of(project, origin)), origin)
        for column, origin in (*_passed_on(project, plan), *_fractions_in_keys(project, plan))
        if origin.column in inferred[origin.source]
    ]
    stored = _stored_types(sink, pa.schema(field for field, _ in reaching), plan.write.keys) if reaching else {}
    for field, origin in reaching:
        is_standard, is_key = inferred[origin.source][origin.column], field.name in plan.write.keys
        yield _Arrival(origin, field.type, is_standard, name, field.name, is_key, stored.get(fold(field.name)))


def _stored_types(sink: OpenSink, rows: pa.Schema, keys: Sequence[str]) -> dict[str, pa.DataType]:
    """Return the types that the sink's table has and will keep, by folded name.

    `replace` gives a table the types of the rows. Only text that was declared, such as a primary key, stays.
    In other modes, a text column that was only ever NULL is about to get its type.
    """
    if sink.write.mode == Mode.REPLACE or sink.options.after_rebuild:
        fields = [field for field in sink.sink.declared_columns() if field.type == pa.string()]
    else:
        fields = list(sink.sink.columns(rows) or ())
        reached = set(map(fold, rows.names)) - set(map(fold, keys))
        texts = [
            field.name for field in fields if plain_type(field.type) == pa.string() and fold(field.name) in reached
        ]
        untyped = sink.sink.untyped_columns(texts) if texts and sink.write.evolves else ()
        fields = [field for field in fields if field.name not in untyped]
    return {fold(field.name): plain_type(field.type) for field in fields}


def _fractions_in_keys(compiled: Compiled, sink: SinkPlan) -> Iterator[tuple[str, Origin]]:
    """Yield each computed key with each column of fractions that it spells out: 1.1 and 1.10 would give one key."""
    for column, _, ref in compiled.joints[sink.joint.name].query.result.columns:
        if column in sink.write.keys:
            spelled = spelled_in(ref) - origins_of(ref)
            yield from ((column, origin) for origin in spelled if _has_fraction(_type_of(compiled, origin)))


def _type_of(compiled: Compiled, origin: Origin) -> pa.DataType:
    return compiled.schemas[origin.source].field(origin.column).type


def _has_fraction(kind: pa.DataType) -> bool:
    return bool(pa.types.is_floating(kind) or pa.types.is_decimal(kind))


def _passed_on(compiled: Compiled, sink: SinkPlan) -> Iterator[tuple[str, Origin]]:
    """Yield each column of a sink with each source column that it holds unchanged.

    Behind Python, or SQL that the planner cannot see through, a key is taken to be the source column of its name.
    """
    names = compiled.graph.ancestry([sink.joint.name])
    outputs = compiled.joints[sink.joint.name].query.result.columns
    origins = {column: origins_of(ref) for column, _, ref in outputs}
    if any(isinstance(step, OpaqueNode) for name in names for step in compiled.joints[name].query.steps()):
        read = [
            Origin(name, column)
            for name in names
            if name in compiled.schemas
            for column in compiled.schemas[name].names
        ]
        for key in (key for key in sink.write.keys if not origins.get(key)):
            origins[key] = {origin for origin in read if fold(origin.column) == fold(key)}
    yield from ((column, origin) for column, found in origins.items() for origin in found)


def _not_as_typed(session: Session, arrival: _Arrival) -> Diagnostic:
    source, sink = (session.pipeline.joints[name] for name in (arrival.origin.source, arrival.sink))
    column, kind = arrival.origin.column, session.binder.columns(pa.schema([("value", arrival.inferred)]))[0].type
    why = "the pipeline computes with it, or another sink stores that type"
    if arrival.wants_type:
        why = "the sink's column holds whole numbers"
    return Diagnostic(
        Code.AMBIGUOUS,
        f"The cells of '{column}' in '{source.label}' would reach the {'key' if arrival.is_key else 'text column'} "
        f"'{arrival.column}' of '{sink.label}' as {kind} values, and not as they were typed: {why}.",
        f"Say which is meant in the source's `types` or `schema`: {{{column}: VARCHAR}} or {{{column}: {kind}}}.",
        source.place,
    )
