"""The warnings of a run by watermark."""

from collections.abc import Collection, Iterator
from datetime import UTC, datetime, timedelta

import pyarrow as pa

from headrace.errors import Code, Diagnostic, warning
from headrace.run.watermarks.cursor import Advance, WatermarkCursor
from headrace.run.watermarks.filter_history import obstacle_to_missing
from headrace.spec.model import SinkJoint
from headrace.state.arrow import mark_of
from headrace.state.parts import overall


def emptied(sink: SinkJoint, invocation: str | None) -> Diagnostic:
    """Return the warning for a sink that has a mark and has lost its rows."""
    message = f"'{sink.label}' was emptied and its mark stayed, so the rows below the mark are not loaded again."
    return warning(Code.EMPTIED_SINK, message, f"To reload them, {_rebuild(sink, invocation)}", sink.place)


def changed_expressions(
    sink: SinkJoint, cursors: Collection[WatermarkCursor], invocation: str | None
) -> Iterator[Diagnostic]:
    """Yield one warning for a sink, if it has rows whose columns were computed otherwise than now."""
    changed = {
        f"'{column}'"
        for cursor in cursors
        if cursor.has_mark and not cursor.state.barren
        for column, digest in cursor.input.expressions.items()
        if cursor.state.expressions.get(column, digest) != digest
    }
    if columns := ", ".join(sorted(changed)):
        message = f"The expression of {columns} in '{sink.label}' has changed. The old rows keep their old values."
        hint = (
            "The mode mirror keeps every row up to date. A rebuild computes them anew, and loses the rows and versions "
            f"that the source no longer has; for that, {_rebuild(sink, invocation)}"
        )
        yield warning(Code.EXPRESSION_CHANGED, message, hint, sink.place)


def after_run(cursor: WatermarkCursor, advance: Advance) -> Iterator[Diagnostic]:
    """Yield the warnings about one input of a sink that has committed."""
    name, stats, stored, session = (
        cursor.sink.joint.label,
        advance.stats,
        cursor.position.stored,
        cursor.position.session,
    )
    invocation = session.pipeline.invocation
    if cursor.has_mark and stored and stored.current != cursor.state.current:
        way = f"run: headrace replay {name} --missing{invocation}"
        if invocation is None or obstacle_to_missing(cursor):
            way = _rebuild(cursor.sink.joint, invocation)
        message = (
            f"The filters of '{name}' have changed. Rows up to the mark keep the fate that the old ones gave them."
        )
        yield warning(Code.FILTER_CHANGED, message, f"To load what the old filters dropped, {way}")
    if stats.unmarked and not cursor.has_mark:
        message = f"Rows for '{name}' have NULL in {', '.join(cursor.columns.names)}: {stats.unmarked:,} of them."
        hint = "Such rows arrive on the first run only. Fill the column, or add a second watermark column."
        yield warning(Code.NULL_WATERMARK, message, hint)
    if stats.horizon and stats.horizon_holder and _holds_back(cursor, advance, stats.horizon):
        since = f"{stats.horizon.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"
        message = f"Each run of '{name}' reads every row since {since}, as {stats.horizon_holder} is still open."
        yield warning(Code.OLD_TRANSACTION, message, "No row is lost. Ask its owner to commit it or roll it back.")
    tomorrow = mark_of(pa.scalar(session.now + timedelta(days=1)))
    for column, mark in overall(advance.state).marks.items():
        if mark.kind == "time" and tomorrow < mark:
            message = f"The mark of '{name}' is in the future: {column} = {mark.text}. Earlier rows will not be read."
            hint = f"Correct the row, then set the mark back: headrace state set {name} {column}=VALUE{invocation}"
            if invocation is None:
                hint = "Correct the row, then copy again with --full-refresh."
            yield warning(Code.FUTURE_MARK, message, hint)
    overlap, marks = cursor.input.overlap, advance.state.marks
    if overlap.backward and marks and not any(mark.is_time for mark in marks.values()):
        message = f"The look-back has no effect on '{name}': {', '.join(cursor.columns.names)} holds no times."
        yield warning(Code.NO_EFFECT, message, "For a column of numbers, give the source watermark: {lookback: 100}.")
    for column, floor in (cursor.state.floors or {}).items():
        if floor.inclusive and overlap.floor(cursor.state.marks[column], session.now).mark < floor.mark:
            message = f"The look-back of '{name}' reaches only to {floor.mark.text}: older rows were not recorded."
            hint = "It lengthens as the mark moves on. For older late rows, replay their range, or use --full-refresh."
            yield warning(Code.SHORT_LOOKBACK, message, hint)
            if cursor.parts:
                break


def _rebuild(sink: SinkJoint, invocation: str | None) -> str:
    if invocation is None:
        return "copy again with --full-refresh."
    return f"run: headrace run {sink.label} --full-refresh{invocation}"


def _holds_back(cursor: WatermarkCursor, advance: Advance, horizon: datetime) -> bool:
    """Whether the transaction that began at `horizon` is over an hour old, or keeps a lower bound for a second run."""
    unmoved = (advance.state.floors or {}).items() & (cursor.state.floors or {}).items()
    is_kept = any(floor.mark == mark_of(pa.scalar(horizon)) for _, floor in unmoved)
    return is_kept or (advance.stats.clock or cursor.position.session.now) - horizon > timedelta(hours=1)
