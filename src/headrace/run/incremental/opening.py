"""Finds where each input of a sink stands."""

from __future__ import annotations

from dataclasses import dataclass

import pyarrow as pa

from headrace.engines.duckdb.types import arrow_schema
from headrace.plan.compile import Compiled
from headrace.plan.sinks import IncrementalInput, SinkPlan
from headrace.run.incremental.books import Books
from headrace.run.incremental.cursor import Cursor, Replay
from headrace.run.incremental.tracks import continued, new_track, stored_track
from headrace.run.session import Session
from headrace.state.checkpoint import StreamState


@dataclass(frozen=True)
class Position:
    increment: IncrementalInput
    columns: pa.Schema
    stored: StreamState | None
    wanted: StreamState
    """What a first track would be."""
    invocation: str | None

    def cursor(self, delivery: SinkPlan, replay: Replay | None = None) -> Cursor:
        track = continued(self.stored, self.wanted, self.invocation)
        return Cursor(delivery, self.increment, self.columns, track, replay)


def positions(session: Session, compiled: Compiled, delivery: SinkPlan, books: Books | None) -> list[Position]:
    """Leaves out an increment on columns that only the rows can tell."""
    found = []
    for increment in (increment for increment in delivery.increments if increment.basis):
        if increment.source:
            schema = compiled.schemas[increment.source.joint.name]
        else:
            schema = arrow_schema(compiled.joints[delivery.joint.name].columns or ())
        found.append(position(session, delivery, increment, schema, books))
    return found


def position(
    session: Session, delivery: SinkPlan, increment: IncrementalInput, schema: pa.Schema, books: Books | None
) -> Position:
    columns = pa.schema(pa.field(name, schema.field(name).type) for name in increment.columns)
    wanted = new_track(delivery, increment, columns)
    stored = stored_track(books, wanted, increment, session.labels) if books else None
    return Position(increment, columns, stored, wanted, session.pipeline.invocation)
