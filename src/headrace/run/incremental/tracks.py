"""Finds the stored track of an increment, and refuses one that belongs to other data."""

from __future__ import annotations

import secrets
from collections.abc import Collection

import pyarrow as pa
from msgspec.structs import replace

from headrace.contract import Mode
from headrace.errors import Code, Diagnostic, RunError, warning
from headrace.plan.sinks import IncrementalInput, SinkPlan
from headrace.run.incremental.books import Books
from headrace.spec.model import SinkJoint
from headrace.state.checkpoint import StreamState
from headrace.state.marks import Kind, kind_of


def new_track(delivery: SinkPlan, increment: IncrementalInput, columns: pa.Schema) -> StreamState:
    kinds: dict[str, Kind] = {}
    for field in columns:
        if (kind := kind_of(field.type)) is None:
            message = f"The watermark column '{field.name}' has the type {field.type}."
            raise RunError(Code.BAD_WATERMARK, message, "Use a column of timestamps, dates, numbers or text.")
        kinds[field.name] = kind
    sink = delivery.joint.label
    return StreamState(id=secrets.token_hex(4), sink=sink, source=increment.name, table=increment.table, columns=kinds)


def orphans(books: Books, labels: Collection[str]) -> list[StreamState]:
    """The tracks that no flow of this project claims. `labels` are the names that it has."""
    return [track for track in books.tracks if not {track.sink, track.source or track.sink} <= set(labels)]


def stored_track(
    books: Books, wanted: StreamState, increment: IncrementalInput, labels: Collection[str]
) -> StreamState | None:
    """A flow that was renamed, and is otherwise the same, keeps its track."""
    for track in books.tracks:
        if (track.sink, track.source) == (wanted.sink, wanted.source):
            return track
    alike = [
        track
        for track in orphans(books, labels)
        if reads_the_same(track, wanted) and track.filters and track.filters[track.current].same_as(increment.filters)
    ]
    return alike[0] if len(alike) == 1 else None


def reads_the_same(track: StreamState, wanted: StreamState) -> bool:
    return (track.table, list(track.columns.items())) == (wanted.table, list(wanted.columns.items()))


def continued(stored: StreamState | None, wanted: StreamState, invocation: str | None) -> StreamState:
    if stored is None or stored.floors is None:
        return wanted
    if not reads_the_same(stored, wanted):
        message = f"The mark of '{wanted.sink}' was taken from {_described(stored)}; now it reads {_described(wanted)}."
        hint = "Copy into another table, or rebuild this one with --full-refresh."
        if invocation is not None:
            command = _set_command(wanted, invocation)
            hint = f"Undo the change; or rebuild with --full-refresh; or start from a value: {command}."
        raise RunError(Code.OTHER_SOURCE, message, hint)
    return replace(stored, sink=wanted.sink, source=wanted.source)


def check_first_append(
    books: Books,
    delivery: SinkPlan,
    stored: StreamState | None,
    wanted: StreamState,
    labels: Collection[str],
    invocation: str | None,
) -> None:
    """Rows that are there already may be this source's, unless the project's other flows account for them."""
    if delivery.write.mode != Mode.APPEND or books.afresh or not books.stored.has_rows:
        return
    if stored is not None and stored.floors is not None:
        return
    unclaimed = orphans(books, labels)
    if stored is None and books.tracks and not unclaimed:
        return
    owner = f" They were loaded as '{unclaimed[0].sink}', from {_described(unclaimed[0])}." if unclaimed else ""
    first = "Copy into another table"
    if invocation is not None:
        first = f"Go on after a value with {_set_command(wanted, invocation)}"
    raise RunError(
        Code.FILLED_SINK,
        f"'{wanted.sink}' has rows, but no mark for {_described(wanted)}, so a first load could add them again.{owner}",
        f"{first}; or rebuild it with --full-refresh; or add every row with --allow-duplicates.",
    )


def emptied(sink: SinkJoint, invocation: str | None) -> Diagnostic:
    """The warning for a sink that has a mark and has lost its rows."""
    message = f"'{sink.label}' was emptied and its mark stayed, so the rows below the mark are not loaded again."
    way = "copy again with --full-refresh."
    if invocation is not None:
        way = f"run: headrace run {sink.label} --full-refresh{invocation}"
    return warning(Code.EMPTIED_SINK, message, f"To reload them, {way}", sink.place)


def _described(track: StreamState) -> str:
    columns = ", ".join(f"{name} ({kind})" for name, kind in track.columns.items())
    return f"{columns} of '{track.table}'" if track.table else columns


def _set_command(track: StreamState, invocation: str) -> str:
    return f"'headrace state set {track.sink} {' '.join(f'{column}=VALUE' for column in track.columns)}{invocation}'"
