"""The `state` commands: show, set and reset the marks that sinks hold."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace

from msgspec import structs

from headrace.contract import HasParts, LogPosition, Sink
from headrace.errors import Code, Diagnostic, ProjectError, RunError, located, suggest, warning
from headrace.run.checkpoints import CheckpointStore, StateChange
from headrace.run.compiling import compile_to_read
from headrace.run.folders import expect_files
from headrace.run.logs import log_groups
from headrace.run.mirrors.key_ranges import stored_ranges
from headrace.run.options import RunOptions
from headrace.run.results import FilterRange, MirrorProgress, SinkState, States, marks_of
from headrace.run.session import Session
from headrace.run.watermarks.cursor import WatermarkCursor
from headrace.run.watermarks.position import find_positions
from headrace.spec.model import SinkJoint, SourceJoint
from headrace.sql.quoting import fold
from headrace.state import transitions
from headrace.state.checkpoint import Marks, MirrorState, Region, StreamState
from headrace.state.parts import for_parts, overall, parts_in


def show(session: Session, names: Sequence[str]) -> States:
    """Return each mark with the filters that were in force over each range, and how far each mirror is."""
    shown, warnings, sinks = [], list[Diagnostic](), session.targets.incremental_sinks(names, mirrors=True)
    held = _bytes_held(session, sinks, warnings)
    for name in sinks:
        with _opened(session, name) as (joint, sink):
            store = CheckpointStore(sink, joint.label)
            if joint.mirror:
                progress = _progress(store.mirror, joint.label, held.get(name)) if store.mirror else None
                shown.append(SinkState(joint.label, mirror=progress))
            else:
                shown += [_shown(state) for state in _chosen(session, names, joint, store)] or [SinkState(joint.label)]
    return States(diagnostics=(*session.diagnostics, *warnings), states=tuple(shown))


def reset(session: Session, names: Sequence[str], drop_slot: bool) -> States:
    """Forget the marks, checksums and positions, and keep the rows. An unreadable checkpoint goes as a whole."""
    sinks = session.targets.incremental_sinks(names, mirrors=True)
    if drop_slot:
        session.diagnostics.extend(_drop_slots(session, sinks))
    for name in sinks:
        with _opened(session, name) as (joint, sink):
            sink.recover()
            try:
                store = CheckpointStore(sink, joint.label)
            except RunError as error:
                if error.diagnostics[0].code != Code.BAD_CHECKPOINT:
                    raise
                CheckpointStore(sink, joint.label, RunOptions(full_refresh=True)).commit([], [])
                continue
            if joint.mirror and (old := store.mirror):
                log = LogPosition(name=old.log.name) if old.log and old.log.name and not drop_slot else None
                store.commit_mirror(sink, [], MirrorState(rows=old.rows, primary_key=old.primary_key, log=log))
                continue
            # While other streams stay, an empty state has to say that the table holds rows of this source too.
            states = _chosen(session, names, joint, store)
            is_last = all(state in states or state.floors is None for state in store.states)
            if states:
                store.commit([], [StateChange(s, None if is_last else _emptied(s)) for s in states], empties=is_last)
    return show(session, names)


def set_marks(session: Session, names: Sequence[str], values: Mapping[str | None, str]) -> States:
    """Make the next run go on after `values`. They are by column; under None stands a value for the only column."""
    sinks = session.targets.incremental_sinks(names)
    expect_files(session, sinks, RunOptions())
    project = compile_to_read(session, sinks)
    sources = _named_sources(session, names)
    for name in sinks:
        with _opened(session, name) as (joint, sink):
            sink.recover()
            store = CheckpointStore(sink, joint.label)
            chosen = [
                p for p in find_positions(session, project, name, store) if p.input.name in sources or not sources
            ]
            if len(chosen) > 1 or (len(sinks) > 1 and not names):
                choices = ", ".join([p.input.name or joint.label for p in chosen] if len(chosen) > 1 else sinks)
                raise ProjectError(Code.USAGE, "There are several marks to set.", f"Name one of: {choices}.")
            if not chosen:
                message = f"The type of the watermark of '{joint.label}' is not known before a run."
                raise ProjectError(Code.UNSUPPORTED, message, "Give its source 'watermark_columns' instead.")
            [position] = chosen
            cursor = WatermarkCursor(position if position.can_go_on else replace(position, stored=None))
            marks = _marks(cursor, values)
            if isinstance(source := session.storage.sources.get(position.source or ""), HasParts):
                marks = for_parts(marks, [*parts_in(cursor.state.marks), *source.part_names()])
            state = transitions.set_by_hand(cursor.state, marks, cursor.interval(Region(), None))
            if position.can_go_on:
                store.commit([], [StateChange(position.stored, state)])
            else:
                state = structs.replace(state, barren=not store.stored.has_rows)
                store.commit([], [StateChange(position.stored, state, lambda: iter(()))])
    return replace(show(session, names), diagnostics=tuple(project.diagnostics))


def _bytes_held(session: Session, sinks: Sequence[str], warnings: list[Diagnostic]) -> dict[str, int | None]:
    """Return, by mirror, how much log its slot holds back. A source that cannot be asked is only a warning."""
    held: dict[str, int | None] = {}
    for group in log_groups(session, sinks)[0]:
        try:
            held |= dict.fromkeys(group.positions, group.open(session).bytes_held() if group.name else None)
        except RunError as error:
            warnings += (found.as_warning() for found in error.diagnostics)
    return held


def _drop_slots(session: Session, sinks: Sequence[str]) -> Iterator[Diagnostic]:
    """Drop the slots of these mirrors, if no other mirror of the project reads one. Yields warnings."""
    groups, unread = log_groups(session, sinks, or_earlier=True)
    for error in unread.values():
        raise error
    groups = [group for group in groups if any(own and own.name for own in map(group.positions.get, sinks))]
    for group in groups:
        if others := [name for name, own in group.positions.items() if own and name not in sinks]:
            message = f"'{session.targets.sink_joints[others[0]].label}' reads the slot {group.name} too."
            raise ProjectError(Code.USAGE, message, "Name all its mirrors, or none. Nothing was changed.")
    if not groups:
        hint = "Only PostgreSQL has slots. One that no sink knows of is in pg_replication_slots, to be dropped by hand."
        yield warning(Code.NO_EFFECT, "No slot was dropped: none of these sinks has stored the name of one.", hint)
    for group in groups:
        (log := group.open(session)).drop()
        yield from log.warnings


def _marks(cursor: WatermarkCursor, values: Mapping[str | None, str]) -> Marks:
    kinds = cursor.state.columns
    marks: Marks = {}
    for given, text in values.items():
        columns = [name for name in kinds if given is None or fold(name) == fold(given)]
        if not columns:
            raise ProjectError(Code.USAGE, f"'{given}' is not a watermark column.", suggest(given or "", kinds))
        marks |= {column: cursor.parse_mark(column, text) for column in columns}
    if not marks or (not cursor.has_mark and len(marks) < len(kinds)):
        wanted = " ".join(f"{column}=VALUE" for column in kinds)
        raise ProjectError(Code.USAGE, f"There is no value for '{min(kinds.keys() - marks)}'.", f"Give {wanted}.")
    return marks


@contextmanager
def _opened(session: Session, name: str) -> Iterator[tuple[SinkJoint, Sink]]:
    joint = session.targets.sink_joints[name]
    with located(joint.place), session.storage.sink(joint) as sink:
        yield joint, sink


def _named_sources(session: Session, names: Sequence[str]) -> set[str]:
    joints = (session.pipeline.joints[name] for name in session.targets.named(names))
    return {joint.label for joint in joints if isinstance(joint, SourceJoint) and joint.watermark}


def _chosen(session: Session, names: Sequence[str], joint: SinkJoint, store: CheckpointStore) -> list[StreamState]:
    """Return the states of the sink, and those that no sink of the project claims."""
    sources = _named_sources(session, names)
    states = (state for state in store.states if state.sink == joint.label or state.sink not in session.labels)
    return [state for state in states if not sources or state.source in sources]


def _emptied(state: StreamState) -> StreamState:
    return StreamState(id=state.id, sink=state.sink, source=state.source, table=state.table, columns=state.columns)


def _progress(state: MirrorState, sink: str, bytes_held: int | None) -> MirrorProgress:
    progress = MirrorProgress(state.rows, 0)
    if ranges := stored_ranges(state, sink):
        loaded = None if state.rows_expected is None else ranges.rows
        progress = MirrorProgress(state.rows, len(ranges.checksums), state.rows_expected, loaded)
    if state.log:
        return replace(progress, position=state.log.position, slot=state.log.name or None, log_bytes_held=bytes_held)
    return progress


def _shown(state: StreamState) -> SinkState:
    def plain(marks: Marks | None) -> dict[str, object]:
        return {column: mark.plain for column, mark in (marks or {}).items()}

    def floors(region: Region) -> Marks:
        start = {next(iter(state.columns)): region.start} if region.start else {}
        return start or {column: floor.mark for column, floor in (region.floors or {}).items()}

    parts = None if state.parts_by is None else len(parts_in(state.marks))
    state, ranges = overall(state), []
    for found in state.passes:
        filters, region = state.filters[found.filters], found.region
        texts = (*filter(None, [filters.native]), *filters.source, *filters.downstream)
        end = {next(iter(state.columns)): region.end} if region.end else region.ceiling
        shown = tuple(text.replace("__self.", "") for text in texts)
        ranges.append(FilterRange(plain(floors(region)), plain(end), shown, found.is_replay))
    start = plain(floors(Region(floors=state.floors)))
    return SinkState(state.sink, state.source or None, marks_of([state]), start, tuple(ranges), parts=parts)
