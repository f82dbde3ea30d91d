"""`replace_by_watermark`: the rows of a read take the place of all that the sink has in its window."""

from dataclasses import replace
from itertools import chain

import pyarrow as pa

from headrace.contract import ChangesRows, Mode
from headrace.errors import Code, RunError
from headrace.plan.binding import within
from headrace.run.delivery import Delivery, OpenSink
from headrace.run.mirrors.stored_rows import open_stored
from headrace.run.stream import Batches, LocalRows, Rows, RowSpill
from headrace.run.watermarks.cursor import WatermarkCursor
from headrace.run.watermarks.stats import WatermarkStats
from headrace.run.workspace import Workspace
from headrace.sql.quoting import fold
from headrace.state.checkpoint import LowerBound, Region

_REMOVE = "Remove 'replace_by_watermark'."


def check_window(work: Workspace, sink: OpenSink, cursor: WatermarkCursor) -> None:
    """Raise if the window may hold rows that its read does not bring back, or if those cannot be deleted."""
    label, session = cursor.sink.joint.label, work.session
    beside = [session.pipeline.joints[name].label for name in session.storage.writers_beside(sink.name)]
    beside += (state.sink for state in (sink.store.states if sink.store else ()) if state.id != cursor.state.id)
    if beside:
        raise _refused(label, f"'{beside[0]}' writes its table too", "Give each its own table.")
    if cursor.parts:
        raise _refused(label, "its source has a mark for each parent", _REMOVE)
    if not isinstance(sink.sink, ChangesRows):
        raise _refused(label, "its storage cannot delete rows by key", _REMOVE)


def window_delivery(
    work: Workspace, sink: OpenSink, cursor: WatermarkCursor, rows: Rows, read: WatermarkStats
) -> Delivery | None:
    """Return the write that deletes the window's rows, by their watermarks, and adds `rows`, which are spilled.

    The window ends at the greatest watermarks that were `read`, so a source that comes up empty deletes nothing.
    Rows at its very start go only if `rows` have that watermark too, as a function or an API may leave the start out.
    """
    if not read.rows:
        return None
    joint, keys = cursor.sink.joint, cursor.sink.window_columns
    schema = pa.schema(map(rows.schema.field, keys))
    stored = open_stored(work.session, joint, sink.sink, rows.schema)
    if stored is None:
        raise _refused(joint.label, "its table cannot be read", _REMOVE)
    stored = replace(stored, wanted=schema, normalized=tuple(name for name in stored.normalized if name in keys))
    if lacking := [key for key in keys if fold(key) not in map(fold, stored.schema.names)]:
        raise _refused(joint.label, f"its table has no column '{lacking[0]}'", "Rebuild it with --full-refresh.")
    names = dict(zip(cursor.columns.names, keys, strict=True))
    floors = {names[column]: LowerBound(floor.mark, False) for column, floor in (cursor.region.floors or {}).items()}
    ends = cursor.region.ceiling or read.marks
    window = within(Region(floors=floors, ceiling={names[column]: mark for column, mark in ends.items()}), schema)
    engine, both = work.scratch, chain(_picked(stored.rows(window), schema), _picked(rows, schema))
    distinct = f"SELECT DISTINCT * FROM {engine.stream_in(schema, both)}"
    # On disk first, as the sink may need its connection or its file for the write.
    deleted = RowSpill.of(LocalRows(schema, lambda: (batch.cast(schema) for batch in engine.stream_out(distinct))))
    sink.sink.close()
    return Delivery(work.open_sink(sink.name, replace(sink.write, mode=Mode.MERGE, keys=keys)), rows, deleted.rows)


def _picked(rows: Rows, schema: pa.Schema) -> Batches:
    """Yield some columns. They are found by position, as batches that passed the engine by have the source's names."""
    places = list(map(rows.schema.get_field_index, schema.names))
    return (pa.record_batch(batch.select(places).columns, schema=schema) for batch in rows.batches())


def _refused(sink: str, reason: str, hint: str) -> RunError:
    return RunError(Code.UNSUPPORTED, f"'{sink}' cannot replace the window of its watermark, as {reason}.", hint)
