"""A source that learns its columns from its rows is read before it is compiled, so it needs its window that early."""

from __future__ import annotations

from base64 import b64decode, b64encode
from collections.abc import Sequence

import pyarrow as pa

from headrace.contract import Hint, Mode
from headrace.errors import HeadraceError
from headrace.plan.windows import window_of
from headrace.run import hints
from headrace.run.incremental.books import Books
from headrace.run.incremental.cursor import Replay
from headrace.run.session import Session
from headrace.spec.model import SinkJoint, SourceJoint, Watermark
from headrace.sql.quoting import fold
from headrace.state import history
from headrace.state.checkpoint import Region, StreamState
from headrace.state.marks import Mark


def stored_schema(schema: pa.Schema) -> str:
    return b64encode(schema.serialize().to_pybytes()).decode()


def schema_of(track: StreamState) -> pa.Schema:
    return pa.ipc.read_schema(pa.py_buffer(b64decode(track.schema))) if track.schema else pa.schema([])


def expect_windows(
    session: Session, sinks: Sequence[str], pushdown: bool, *, afresh: bool = False, replay: Replay | None = None
) -> None:
    given = {}
    for name in session.graph.ancestry(sinks):
        joint, source = session.pipeline.joints[name], session.storage.sources.get(name)
        if source and source.reads_ahead and isinstance(joint, SourceJoint) and joint.watermark:
            fed = [session.pipeline.joints[sink] for sink in session.graph.descendants([name]) if sink in sinks]
            tracks = [None if afresh else _track(session, sink, joint) for sink in fed if isinstance(sink, SinkJoint)]
            given[name] = _hint(joint.watermark, tracks, replay)
    hints.expect(session, sinks, pushdown, given)


def _track(session: Session, sink: SinkJoint, source: SourceJoint) -> StreamState | None:
    """None reads everything. That is also right if the sink fails here: the run reports that when it opens the sink."""
    assert source.watermark is not None
    if sink.name not in session.storage.locations:
        return None
    try:
        with session.storage.sink(sink) as opened:
            opened.recover()
            tracks = Books(opened, sink.label).tracks
        track = next((t for t in tracks if (t.sink, t.source) == (sink.label, source.label)), None)
        if track is None or list(map(fold, track.columns)) != list(map(fold, source.watermark.columns)):
            return None
        session.read_from[track.id] = track.revision
        return track if sink.write.mode == Mode.APPEND else history.resumed(track, source.watermark.overlap, None)
    except (HeadraceError, ValueError):
        return None


def _hint(watermark: Watermark, tracks: Sequence[StreamState | None], replay: Replay | None) -> Hint:
    known = [track for track in tracks if track and track.schema and track.floors is not None]
    if not known:
        return Hint(watermarks=watermark.columns)
    earlier = schema_of(known[0])
    columns = pa.schema(earlier.field(name) for name in known[0].columns)
    regions = [Region(floors=track.floors) for track in known]
    if replay:
        kind = next(iter(known[0].columns.values()))
        try:
            start, end = (None if text is None else Mark(kind, text) for text in (replay.start, replay.end))
        except ValueError:
            start = end = None
        # A later row of a key may lie past the end, and decides whether a missing one is still wanted.
        regions = [Region(start=start, end=None if replay.missing else end)]
    window = window_of([(region, columns) for region in regions]) if len(known) == len(tracks) else None
    start_at, end_at = (window.start, window.end) if window else ({}, {})
    return Hint(watermarks=watermark.columns, start=start_at, end=end_at, earlier=earlier)
