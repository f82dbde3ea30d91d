"""The `replay` command: a job for each sink and each chunk of the range, one after the other."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import count

from headrace.contract import Mode
from headrace.errors import NOWHERE, Code, ProjectError, RunError, has_errors, located
from headrace.run.checkpoints import CheckpointStore
from headrace.run.commands.run import load, report
from headrace.run.compiling import CompiledProject, compile_to_read
from headrace.run.folders import expect_files
from headrace.run.job_graph import Job
from headrace.run.options import ReplayRange, RunOptions
from headrace.run.results import RunReport, added_up
from headrace.run.schema_inference import expect_windows
from headrace.run.session import Session
from headrace.run.strategies.replay import ReplayCursor, replay_region
from headrace.run.watermarks.filter_history import obstacle_to_missing
from headrace.run.watermarks.position import find_positions
from headrace.spec.keys import read_span
from headrace.state.checkpoint import Region
from headrace.state.marks import Mark, Span
from headrace.tables import REPLACING


def replay(
    session: Session, names: Sequence[str], whole: ReplayRange, chunk: str | None, options: RunOptions
) -> RunReport:
    """Replay a range. Raises before anything is written unless every sink can be. A failed chunk ends its sink's."""
    is_range = whole.start is not None and whole.end is not None
    if not is_range and (chunk is not None or not whole.missing):
        what = "--chunk" if chunk is not None else "A replay without --missing"
        raise ProjectError(Code.USAGE, f"{what} needs --start and --end.", "Give both: the range is [start, end).")
    span = None if chunk is None else read_span(chunk, NOWHERE)
    sinks = session.targets.incremental_sinks(names)
    inferred_from = expect_windows(session, sinks, options, partial(replay_region, whole))
    expect_files(session, sinks, options, partial(replay_region, whole))
    project = compile_to_read(session, [*sinks, *session.targets.checks_on(sinks)])
    chunks = {}
    for name in sinks:
        with located(session.pipeline.joints[name].place):
            chunks[name] = _chunks(_checked(session, project, name, whole, options), whole, span)
    outcomes = []
    for name, pending in chunks.items():
        job, project = Job((name,)), replace(project, inferred_from=inferred_from)
        for part in pending:
            with session.connections_for([name, *session.targets.checks_on([name])]):
                outcomes.append(work := load(session, project, replace(options, replay=part), job, []))
            # The chunk may have widened a type, and has changed the revision itself.
            project = replace(work.project, inferred_from={})
            if has_errors(work.diagnostics):
                break
    return added_up(report(session, project, outcomes))


def _checked(session: Session, project: CompiledProject, sink: str, whole: ReplayRange, options: RunOptions) -> Region:
    """Raise unless the sink can be replayed. Returns the range, in the type of its first input's watermark."""
    plan = project.sinks[sink]
    name, mode = plan.joint.label, plan.write.mode
    if mode in REPLACING:
        message = f"'{name}' is replaced by each load, so a replay would leave only its range there."
        raise ProjectError(Code.CANNOT_REPLAY, message, "Use 'headrace run --full-refresh'.")
    if mode == Mode.APPEND and not (whole.missing or options.allow_duplicates):
        message = f"'{name}' is appended to, so a replay would add rows that it has."
        hint = "Add --missing, for just the rows that old filters dropped; or --allow-duplicates."
        raise ProjectError(Code.CANNOT_REPLAY, message, hint)
    with session.storage.sink(plan.joint, plan.write) as opened:
        opened.recover()
        positions = find_positions(session, project, sink, CheckpointStore(opened, name))
    cursors = [ReplayCursor(position, whole) for position in positions]
    for cursor in cursors:
        region = cursor.region
        if region.start and region.end and not region.start < region.end:
            raise ProjectError(Code.USAGE, "--start is not before --end.", "The range is [start, end).")
        if whole.missing and (obstacle := obstacle_to_missing(cursor)):
            message = f"The rows that '{name}' lacks cannot be told from those that it has: {obstacle}."
            hint = "Replay a range with --start and --end, or rebuild it with 'headrace run --full-refresh'."
            raise ProjectError(Code.CANNOT_REPLAY, message, hint)
    if whole.missing and not any(cursor.has_mark for cursor in cursors):
        raise RunError(Code.CANNOT_REPLAY, f"'{name}' has no mark, so no row is behind it.", "Use 'headrace run'.")
    return cursors[0].region


def _chunks(region: Region, whole: ReplayRange, span: Span | None) -> Iterator[ReplayRange]:
    start, end = region.start, region.end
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


def _steps(whole: ReplayRange, start: Mark, end: Mark, span: Span) -> Iterator[ReplayRange]:
    """Yield the chunks. Each bound is counted from the start, so that months from the 31st do not drift."""
    low = start
    for number in count(1):
        high = min(start.moved(span, number), end)
        yield replace(whole, start=low.text, end=high.text)
        if not high < end:
            return
        low = high
