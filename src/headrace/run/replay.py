"""The `replay` command: a range of an incremental source once more, or just the rows that old filters dropped."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count

from headrace.contract import Mode
from headrace.errors import NOWHERE, Code, ProjectError, RunError, has_errors, located
from headrace.plan.compile import Compiled
from headrace.plan.sinks import REPLACING, SinkPlan
from headrace.run.incremental.ahead import expect_windows
from headrace.run.incremental.books import Books
from headrace.run.incremental.cursor import Cursor, Replay
from headrace.run.incremental.opening import positions
from headrace.run.load import Loader
from headrace.run.results import RunReport, added_up
from headrace.run.session import Session
from headrace.run.sinks import Orders
from headrace.spec.watermarks import read_span
from headrace.state.marks import Mark, Span


def replay(session: Session, names: Sequence[str], whole: Replay, chunk: str | None, orders: Orders) -> RunReport:
    """Raises before anything is written, unless every sink can be replayed. A failed chunk ends its sink's replay."""
    is_range = whole.start is not None and whole.end is not None
    if not is_range and (chunk is not None or not whole.missing):
        what = "--chunk" if chunk is not None else "A replay without --missing"
        raise ProjectError(Code.USAGE, f"{what} needs --start and --end.", "Give both: the range is [start, end).")
    span = None if chunk is None else read_span(chunk, NOWHERE)
    sinks = session.incremental_sinks(names)
    expect_windows(session, sinks, orders.pushdown, replay=whole)
    compiled = session.compile_to_read([*sinks, *session.checks_on(sinks)])
    chunks = {}
    for name in sinks:
        with located(session.pipeline.joints[name].place):
            cursor = _checked(session, compiled, session.deliveries[name], whole, orders)
            chunks[name] = _chunks(cursor, whole, span)
    loader = Loader(session)
    for name, pending in chunks.items():
        known = len(loader.problems)
        for part in pending:
            loader.load_all(compiled, [name], replace(orders, replay=part))
            if has_errors(loader.problems[known:]):
                break
    return added_up(loader.report())


def _checked(session: Session, compiled: Compiled, delivery: SinkPlan, whole: Replay, orders: Orders) -> Cursor:
    name, mode = delivery.joint.label, delivery.write.mode
    if mode in REPLACING:
        message = f"'{name}' is replaced by each load, so a replay would leave only its range there."
        raise ProjectError(Code.CANNOT_REPLAY, message, "Use 'headrace run --full-refresh'.")
    if mode == Mode.APPEND and not (whole.missing or orders.allow_duplicates):
        message = f"'{name}' is appended to, so a replay would add rows that it has."
        hint = "Add --missing, for just the rows that old filters dropped; or --allow-duplicates."
        raise ProjectError(Code.CANNOT_REPLAY, message, hint)
    with session.storage.sink(delivery.joint, delivery.write) as sink:
        sink.recover()
        cursors = [found.cursor(delivery, whole) for found in positions(session, compiled, delivery, Books(sink, name))]
    for cursor in cursors:
        region = cursor.region
        if region.start and region.end and not region.start < region.end:
            raise ProjectError(Code.USAGE, "--start is not before --end.", "The range is [start, end).")
        if whole.missing and (obstacle := cursor.obstacle_to_missing()):
            message = f"The rows that '{name}' lacks cannot be told from those that it has: {obstacle}."
            hint = "Replay a range with --start and --end, or rebuild it with 'headrace run --full-refresh'."
            raise ProjectError(Code.CANNOT_REPLAY, message, hint)
    if whole.missing and not any(cursor.has_mark for cursor in cursors):
        raise RunError(Code.CANNOT_REPLAY, f"'{name}' has no mark, so no row is behind it.", "Use 'headrace run'.")
    return cursors[0]


def _chunks(cursor: Cursor, whole: Replay, span: Span | None) -> Iterator[Replay]:
    start, end = cursor.bound(whole.start), cursor.bound(whole.end)
    if span is None or start is None or end is None:
        return iter([whole])
    try:
        is_usable = span.fits(start.kind) and start < start.moved(span, 1)
    except ValueError:
        is_usable = False
    if not is_usable:
        hint = "Give a time, such as '1 month', for a column of times; give a number for a column of numbers."
        raise ProjectError(Code.USAGE, f"'{span.text}' is not a step from {start.text}.", hint)
    return _steps(whole, start, end, span)


def _steps(whole: Replay, start: Mark, end: Mark, span: Span) -> Iterator[Replay]:
    """Each bound is counted from the start, so that months from the 31st do not drift."""
    low = start
    for number in count(1):
        high = min(start.moved(span, number), end)
        yield replace(whole, start=low.text, end=high.text)
        if not high < end:
            return
        low = high
