"""Tells a source that learns its columns from its rows, such as an API, what it may leave unread.

Such a source is read when the project is compiled, before any type is known, so pushdown cannot serve it. Its hint has
what the source joint says itself, the window that its sinks' marks give, and later filters that choose among its parts.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import cast

import pyarrow as pa

from headrace.contract import Hint, Mode, Window
from headrace.contract.engine import Binder, BindError
from headrace.contract.parts import HasParts
from headrace.errors import Diagnostics, HeadraceError, RunError
from headrace.filters import TRUE, Compare, Filter, Operator, all_of
from headrace.plan.binding import bind, window_by_part, window_of
from headrace.plan.compile import CompiledJoint, compile_joints
from headrace.plan.source_sql import source_sql
from headrace.plan.sources import ResolvedSource, SourceResolver
from headrace.plan.untyped_filters import UntypedFilters
from headrace.run.checkpoints import CheckpointStore
from headrace.run.options import RunOptions
from headrace.run.session import Session
from headrace.spec.model import SinkJoint, SourceJoint, Watermark
from headrace.sql.column_refs import ColumnRef
from headrace.sql.logic import conjuncts, leaves
from headrace.sql.predicates import Predicate, Test, refs_of
from headrace.sql.quoting import fold
from headrace.sql.relations import Clause
from headrace.sql.selection import Star
from headrace.state import transitions
from headrace.state.arrow import decode_schema
from headrace.state.checkpoint import Region, StreamState

_OPERATORS: dict[str, tuple[str, ...]] = {name: (name,) for name in ("=", "<", "<=", ">", ">=")}
_OPERATORS |= {"between": (">=", "<="), "in": ("=",)}


def expect(session: Session, targets: Sequence[str], pushdown: bool, given: Mapping[str, Hint]) -> None:
    """Give each such source of `targets` its hint. Without this call, compiling reads it whole.

    `given` has, by source, what the caller knows: the window of an incremental one, or a limit on its output.
    """
    for name in filter(_inferring(session).__contains__, session.graph.ancestry(targets)):
        if (joint := _compiled(session, name, None)) and joint.source:
            hint = given.get(name, Hint())
            named = tuple(ref.name for ref in joint.source.base)
            watermarks = hint.watermarks or tuple(ref.name for ref in joint.source.watermarks)
            tick = partial(_tick, session, joint.joint.label)
            plain = replace(hint, named=named, watermarks=watermarks, limit=None, tick=tick)
            hint = _narrowed(session, joint.source, plain, hint.limit) if pushdown else plain
            if pushdown and not watermarks:
                hint = _with_later_filters(session, joint.source, targets, hint)
            session.storage.sources[name].expect(hint)


def expect_windows(
    session: Session,
    targets: Sequence[str],
    options: RunOptions,
    region_of: Callable[[StreamState], Region] = lambda state: Region(floors=state.floors),
) -> dict[str, str]:
    """Call `expect` with the window of each incremental source. Returns the revisions of the states that gave them."""
    hints: dict[str, Hint] = {}
    revisions: dict[str, str] = {}
    for name in filter(_inferring(session).__contains__, session.graph.ancestry(targets)):
        if isinstance(joint := session.pipeline.joints[name], SourceJoint) and joint.watermark:
            fed = [sink for sink in session.graph.descendants([name]) if sink in targets]
            sinks = [session.targets.sink_joints[sink] for sink in fed if sink in session.targets.sink_joints]
            states = [None if options.full_refresh else _stored(session, sink, joint) for sink in sinks]
            revisions |= {state.id: state.revision for state in states if state}
            hints[name] = _window_hint(joint.watermark, states, region_of)
    expect(session, targets, options.pushdown, hints)
    return revisions


def unneeded_sources(session: Session, targets: Iterable[str]) -> set[str]:
    """Return the sources that `targets` do not need, and that compiling would read in full."""
    return _inferring(session).difference(session.graph.ancestry(targets))


def _inferring(session: Session) -> set[str]:
    return {name for name, source in session.storage.sources.items() if source.reads_ahead}


def _stored(session: Session, sink: SinkJoint, source: SourceJoint) -> StreamState | None:
    """Return where a sink stands. None reads everything: also right if the sink fails here, which its job reports."""
    assert source.watermark is not None
    if sink.mirror or sink.name not in session.storage.sinks:
        return None
    try:
        with session.storage.sink(sink) as opened:
            opened.recover()
            states = CheckpointStore(opened, sink.label).states
        state = next((found for found in states if (found.sink, found.source) == (sink.label, source.label)), None)
        if state is None or list(map(fold, state.columns)) != list(map(fold, source.watermark.columns)):
            return None
        return (
            state
            if sink.write.mode == Mode.APPEND
            else transitions.resumed(state, source.watermark.overlap, None, session.now)
        )
    except (HeadraceError, ValueError):
        return None


def _window_hint(
    watermark: Watermark, states: Sequence[StreamState | None], region_of: Callable[[StreamState], Region]
) -> Hint:
    known = [state for state in states if state and state.schema and state.floors is not None]
    if not known:
        return Hint(watermarks=watermark.columns)
    earlier = decode_schema(known[0])
    columns = pa.schema(earlier.field(name) for name in known[0].columns)
    covering = window_by_part if known[0].parts_by else window_of
    window = covering([(region_of(state), columns) for state in known]) if len(known) == len(states) else None
    window = window or Window(TRUE)
    return Hint(watermarks=watermark.columns, start=window.start, end=window.end, parts=window.parts, earlier=earlier)


def _narrowed(session: Session, source: ResolvedSource, hint: Hint, outer_limit: int | None) -> Hint:
    """Add the source's own filters, columns and limit to a hint."""
    selection = source.joint.selection
    sure = [clause for clause in source.clauses if not _may_mean_an_output(source, clause)]
    hint = replace(
        hint, filters=tuple(found for clause in sure for found in _comparisons(clause.predicate, session.binder))
    )
    hint = replace(hint, implied=partial(_implied, session.binder, source, sure))
    has_star = any(isinstance(item, Star) for item in selection.items)
    may_be_fields = any(declared.expression.bare_functions for declared in source.declared.values())
    if len(sure) == len(source.clauses) and not has_star and not may_be_fields:
        names = {fold(name): name for name in (*hint.named, *hint.watermarks)}
        hint = replace(hint, columns=tuple(names.values()) or None)
    limit = min((found for found in (selection.limit, outer_limit) if found is not None), default=None)
    is_volatile = any(ref.volatile for ref in source.declared)
    if limit is None or hint.watermarks or selection.order or is_volatile:
        return hint
    sent = None if source.clauses or selection.distinct else limit
    return replace(hint, limit=sent, enough=partial(_fills, session, source.joint.name, limit))


def _implied(binder: Binder, source: ResolvedSource, sure: Sequence[Clause], columns: pa.Schema) -> Filter:
    """Return what the `sure` clauses of a source's filter imply for some of its columns, whose types are known."""
    typed = SourceResolver(source.joint, binder.columns(columns), set(), Diagnostics()).resolve()
    pairs = zip(source.clauses, typed.clauses, strict=True)
    return all_of(bind(clause.predicate, columns, binder, {}).filter for untyped, clause in pairs if untyped in sure)


def _with_later_filters(session: Session, source: ResolvedSource, targets: Sequence[str], hint: Hint) -> Hint:
    """Add what the joints that read a source say of the columns that choose among its parts."""
    name, binder = source.joint.name, session.binder
    if not isinstance(storage := session.storage.sources[name], HasParts):
        return hint
    filters = UntypedFilters(session.pipeline, session.graph, targets)

    def needed(refs: Iterable[ColumnRef]) -> Predicate:
        rules = source.joint.rules
        made = {fold(column) for rule in rules for column in ([rule.target] if rule.target else rule.columns)}
        unchanged = {fold(ref.name): ref for ref in refs if fold(ref.name) not in made}
        return filters.after(name, source.joint.selection, unchanged, made)

    def implied(columns: pa.Schema) -> Filter:
        typed = needed(ColumnRef(column.name, column.type) for column in binder.columns(columns))
        return all_of([hint.implied(columns), bind(typed, columns, binder, {}).filter])

    untyped = needed(map(ColumnRef, storage.parts().described_in))
    tested = [ref.name for atom in leaves(untyped) for ref in refs_of(atom)]
    if not tested:
        return hint
    named = tuple({fold(column): column for column in (*filters.named.values(), *tested, *hint.named)}.values())
    return replace(hint, filters=(*hint.filters, *_comparisons(untyped, binder)), named=named, implied=implied)


def _may_mean_an_output(source: ResolvedSource, clause: Clause) -> bool:
    """Whether a name in a filter may be an output's. It is the table's column if there is one, which is not known."""
    written = {fold(part) for name in source.declared[clause.value].expression.names for part in name.parts}
    return any(ref.computed or fold(ref.name) not in written for ref in clause.value.needs)


def _comparisons(predicate: Predicate, binder: Binder) -> Iterator[Compare]:
    for test in conjuncts(predicate):
        if not isinstance(test, Test) or test.subject.period:
            continue
        column, operators = test.subject.ref.name, _OPERATORS.get(test.operator, ())
        if test.operator == "true":
            yield Compare(column, "=", pa.scalar(not test.negated))
        elif not test.negated and len(operators) == len(test.constants):
            for operator, constant in zip(operators, test.constants, strict=True):
                # A constant that DuckDB refuses is reported when the source is compiled.
                with suppress(BindError):
                    if (value := binder.coerce(None, [constant])[0]).is_valid:
                        yield Compare(column, cast("Operator", operator), value)


def _fills(session: Session, name: str, limit: int, count: int, rows: pa.RecordBatchReader) -> bool:
    """Whether these rows fill the limit. Not while the joint fails on them: a later row may bring what it lacks."""
    joint = _compiled(session, name, rows.schema) if count >= limit else None
    if joint is None or joint.source is None or joint.obstacles:
        return False
    with session.engine() as engine:
        sql = source_sql(joint.source, engine.stream_in(rows.schema, iter(rows)), joint.source.clauses, limit)
        try:
            return bool(engine.execute(f"SELECT count(*) FROM ({sql})")[0][0] >= limit)
        except RunError:
            return False


def _compiled(session: Session, name: str, schema: pa.Schema | None) -> CompiledJoint | None:
    schemas = {} if schema is None else {name: schema}
    return compile_joints(session.pipeline, session.graph, [name], schemas, {}, session.binder).joints.get(name)


def _tick(session: Session, label: str, rows: int) -> None:
    session.control.check()
    session.control.report_rows(label, rows, None)
