"""The `state` commands: show, set and reset the marks that sinks hold."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace

from msgspec import structs

from headrace.contract import Sink
from headrace.errors import Code, ProjectError, RunError, located, suggest
from headrace.run.incremental.books import Books, Change
from headrace.run.incremental.cursor import Cursor
from headrace.run.incremental.opening import positions
from headrace.run.incremental.tracks import reads_the_same
from headrace.run.results import FilterRange, SinkState, States, marks_of
from headrace.run.session import Session
from headrace.spec.model import SinkJoint, SourceJoint
from headrace.sql.quoting import fold
from headrace.state import history
from headrace.state.checkpoint import Marks, Region, StreamState


def show(session: Session, names: Sequence[str]) -> States:
    states = []
    for name in session.incremental_sinks(names):
        with _opened(session, name) as (joint, sink):
            tracks = _chosen(session, names, joint, Books(sink, joint.label))
            states += [_state(track) for track in tracks] or [SinkState(joint.label)]
    return States(diagnostics=tuple(session.diagnostics), states=tuple(states))


def reset(session: Session, names: Sequence[str]) -> States:
    """Rows stay. A checkpoint that cannot be read goes as a whole."""
    for name in session.incremental_sinks(names):
        with _opened(session, name) as (joint, sink):
            sink.recover()
            try:
                books = Books(sink, joint.label)
            except RunError as error:
                if error.diagnostics[0].code != Code.BAD_CHECKPOINT:
                    raise
                Books(sink, joint.label, afresh=True).commit([], [])
                continue
            # While other tracks stay, an empty one has to say that the table holds rows of this source too.
            tracks = _chosen(session, names, joint, books)
            is_last = all(track in tracks or track.floors is None for track in books.tracks)
            if tracks:
                books.commit([], [Change(t, None if is_last else _emptied(t)) for t in tracks], empties=is_last)
    return show(session, names)


def set_marks(session: Session, names: Sequence[str], values: Mapping[str | None, str]) -> States:
    """`values` are by column; under None stands a value for the only column."""
    sinks = session.incremental_sinks(names)
    compiled = session.compile_to_read(sinks)
    sources = _named_sources(session, names)
    for name in sinks:
        delivery = session.deliveries[name]
        with _opened(session, name) as (joint, sink):
            sink.recover()
            books = Books(sink, joint.label)
            chosen = [
                p for p in positions(session, compiled, delivery, books) if p.wanted.source in sources or not sources
            ]
            if len(chosen) > 1 or (len(sinks) > 1 and not names):
                choices = ", ".join([p.wanted.source or joint.label for p in chosen] if len(chosen) > 1 else sinks)
                raise ProjectError(Code.USAGE, "There are several marks to set.", f"Name one of: {choices}.")
            if not chosen:
                message = f"The type of the watermark of '{joint.label}' is not known before a run."
                raise ProjectError(Code.UNSUPPORTED, message, "Give its source 'watermark_columns' instead.")
            for position in chosen:
                stored = position.stored
                goes_on = stored is not None and stored.floors is not None and reads_the_same(stored, position.wanted)
                cursor = (position if goes_on else replace(position, stored=None)).cursor(delivery)
                track = history.set_by_hand(
                    cursor.track, _marks(cursor, values), cursor.a_pass(Region(), session.now, None)
                )
                track = structs.replace(track, barren=track.barren if goes_on else not books.stored.has_rows)
                books.commit([], [Change(stored, track, None if goes_on else lambda: iter(()))])
    return show(session, names)


def _marks(cursor: Cursor, values: Mapping[str | None, str]) -> Marks:
    kinds = cursor.track.columns
    marks: Marks = {}
    for given, text in values.items():
        columns = [name for name in kinds if given is None or fold(name) == fold(given)]
        if not columns:
            raise ProjectError(Code.USAGE, f"'{given}' is not a watermark column.", suggest(given or "", kinds))
        marks |= {column: cursor.mark(column, text) for column in columns}
    if not marks or (not cursor.has_mark and len(marks) < len(kinds)):
        wanted = " ".join(f"{column}=VALUE" for column in kinds)
        raise ProjectError(Code.USAGE, f"There is no value for '{min(kinds.keys() - marks)}'.", f"Give {wanted}.")
    return marks


@contextmanager
def _opened(session: Session, name: str) -> Iterator[tuple[SinkJoint, Sink]]:
    joint = session.pipeline.joints[name]
    assert isinstance(joint, SinkJoint)
    with located(joint.place), session.storage.sink(joint) as sink:
        yield joint, sink


def _named_sources(session: Session, names: Sequence[str]) -> set[str]:
    joints = (session.pipeline.joints[name] for name in session.named(names))
    return {joint.label for joint in joints if isinstance(joint, SourceJoint) and joint.watermark}


def _chosen(session: Session, names: Sequence[str], joint: SinkJoint, books: Books) -> list[StreamState]:
    """Those of the sink, and those that no flow of the project claims."""
    sources = _named_sources(session, names)
    tracks = (track for track in books.tracks if track.sink == joint.label or track.sink not in session.labels)
    return [track for track in tracks if not sources or track.source in sources]


def _emptied(track: StreamState) -> StreamState:
    return StreamState(id=track.id, sink=track.sink, source=track.source, table=track.table, columns=track.columns)


def _state(track: StreamState) -> SinkState:
    def plain(marks: Marks | None) -> dict[str, object]:
        return {column: mark.plain for column, mark in (marks or {}).items()}

    def floors(region: Region) -> Marks:
        start = {next(iter(track.columns)): region.start} if region.start else {}
        return start or {column: floor.mark for column, floor in (region.floors or {}).items()}

    ranges = []
    for found in track.passes:
        filters, region = track.filters[found.filters], found.region
        texts = (*filter(None, [filters.native]), *filters.source, *filters.downstream)
        end = {next(iter(track.columns)): region.end} if region.end else region.ceiling
        shown = tuple(text.replace("__self.", "") for text in texts)
        ranges.append(FilterRange(plain(floors(region)), plain(end), shown, found.is_replay))
    start = plain(floors(Region(floors=track.floors)))
    return SinkState(track.sink, track.source or None, marks_of([track]), start, tuple(ranges))
