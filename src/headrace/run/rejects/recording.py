"""Holds the rows that a job has left out against their `max`, and records them before any of its sinks commits."""

from collections.abc import Sequence
from itertools import count

import pyarrow.compute as pc

from headrace.classes import dataclass
from headrace.contract import Mode
from headrace.errors import Code, RunError, located, warning
from headrace.plan.sinks import SinkPlan
from headrace.run.control import TIME_DIGITS
from headrace.run.delivery import OpenSink
from headrace.run.known_files import is_file_time
from headrace.run.left_out import LeftOut, unreadable
from headrace.run.rejects.matching import Progress, Recorded
from headrace.run.rejects.table import RejectsTable
from headrace.run.stream import Rows
from headrace.run.workspace import Workspace
from headrace.spec.model import CheckJoint
from headrace.state.checkpoint import RejectsMark
from headrace.tables import REPLACING

_ATTEMPTS = 10
"""Other processes may add to the same table."""


@dataclass(frozen=True)
class _Judged:
    """Rows that were left out, and those of them that count against this run."""

    left_out: LeftOut
    sink: OpenSink | None
    progress: Progress
    count: int
    first: str
    """The place and the reason of the first that counts."""


def record_rejects(work: Workspace, sinks: Sequence[OpenSink]) -> None:
    """Fail the targets that are past a `max`, and record the rows that the others lack. The sources are closed."""
    by_name, found = {sink.name: sink for sink in sinks}, list(work.quarantined)
    for scan in work.scans:
        found += unreadable(scan, [name for name in (*by_name, *work.job.checks) if scan.name in work.inputs(name)])
    by_joint: dict[str, list[_Judged]] = {}
    # Jobs that share a table take turns.
    with work.session.rejects_lock:
        for left_out in (each for each in found if each.target not in work.failed):
            with work.attempt(left_out.target), located(left_out.rejects.table.place):
                by_joint.setdefault(left_out.joint.name, []).append(_judged(work, left_out, by_name))
        for each in by_joint.values():
            if alive := [judged for judged in each if judged.left_out.target not in work.failed]:
                left_out = alive[0].left_out
                with work.attempt(*(own.left_out.target for own in alive)), located(left_out.rejects.table.place):
                    _record(work, alive)
                    _report(work, max(alive, key=lambda judged: judged.count))


def _judged(work: Workspace, left_out: LeftOut, sinks: dict[str, OpenSink]) -> _Judged:
    """Count the rows against their `max`. A load by watermark counts none that an earlier run has gone past."""
    sink, plan = sinks.get(left_out.target), work.project.sinks.get(left_out.target)
    progress, rows = _progress(work, left_out, sink, plan) if sink and plan else Progress(), left_out.rows.rows
    if left_out.rows.count and plan and plan.increments:
        with RejectsTable(work, left_out.rejects.table) as table:
            rows = Recorded(work, table.stored(), left_out).unpassed(left_out, progress)
    counted = sum(len(batch) for batch in rows.batches())
    # A mirror reads only what has changed, and is to fail only where a full reload would.
    mirrored = sink.store.mirror.rows if sink and sink.store and sink.store.mirror else 0
    total, most = counted + max(left_out.rows_kept, mirrored), left_out.rejects.most
    judged = _Judged(left_out, sink, progress, counted, _first(rows))
    if most and not most.allows(counted, total):
        outline = f"{_what(judged)} of {total:,}, which is more than its 'max' of {most.text}. Nothing was committed."
        hint = "Correct the rows, or raise 'max'. 'headrace preview' shows how the other rows are read."
        _count_for_scan(work, judged)
        raise RunError(Code.TOO_MANY_REJECTS, f"{outline} {judged.first}".strip(), hint).outlined(outline)
    return judged


def _progress(work: Workspace, left_out: LeftOut, sink: OpenSink, plan: SinkPlan) -> Progress:
    mark = sink.store and sink.store.rejects_mark(left_out.joint.label)
    if not mark:
        return Progress()
    passed, joint = mark.run, left_out.joint
    if sink.write.mode != Mode.APPEND or not _goes_on(sink):
        return Progress(passed)
    above = work.session.graph.ancestry([left_out.origin])
    inputs = [found for found in plan.increments if found.source and found.source.joint.name in above]
    if not plan.increments or (inputs and isinstance(joint, CheckJoint)):
        return Progress(passed, "true")
    # A bad row has no watermark of its own, so no ledger has kept it from coming again.
    if inputs and is_file_time(inputs[0].columns):
        return Progress(passed, "true" if mark.modified is None else f"modified > {mark.modified}")
    return Progress(passed)


def _goes_on(sink: OpenSink) -> bool:
    """Whether the load is an ordinary run, which adds to what the last one has left."""
    return not (sink.options.replay or sink.options.repair or sink.write.mode in REPLACING)


def _record(work: Workspace, judged: Sequence[_Judged]) -> None:
    """Add the rows of one joint that its table lacks, and note in each sink's next commit that it has passed them."""
    first, time = judged[0].left_out, work.session.run_id[-TIME_DIGITS:]
    with_rows, latest = [each for each in judged if each.left_out.rows.count], time
    if any(each.progress.is_new != "false" and each.progress.passed >= time for each in with_rows):
        message = "A run with a later start has loaded the sink, so this run's rejects could be recorded twice."
        raise RunError(Code.CONFLICT, message, "Run again. If this stays, check the clocks of the machines.")
    for attempt in count(1):
        try:
            with RejectsTable(work, first.rejects.table) as table:
                missing: list[Rows] = []
                if with_rows:
                    recorded = Recorded(work, table.stored(), first)
                    latest = max(time, recorded.latest())
                    missing = [recorded.take_missing(each.left_out, each.progress) for each in with_rows]
                table.add(first.joint.label, missing)
            break
        except RunError as error:
            if error.diagnostics[0].code != Code.CONFLICT or attempt == _ATTEMPTS:
                raise
    for each in judged:
        if (sink := each.sink) and sink.store and sink.sink.keeps_checkpoint and _goes_on(sink):
            times = (pc.max(batch["modified"]).as_py() for batch in each.left_out.rows.rows.batches())
            newest = max(filter(None, times), default=None)
            mark = RejectsMark(sink=sink.store.name, source=first.joint.label, run=latest, modified=newest)
            sink.store.pass_rejects(mark, is_news=bool(each.count))


def _report(work: Workspace, judged: _Judged) -> None:
    if judged.count:
        table = judged.left_out.rejects.table
        outline = f"{_what(judged)}, now set aside in '{table.label}' of '{table.storage_name or table.catalog}'."
        message = f"{outline} {judged.first}".strip()
        work.diagnostics.append(warning(Code.ROWS_REJECTED, message, None, table.place).outlined(outline))
        _count_for_scan(work, judged)


def _count_for_scan(work: Workspace, judged: _Judged) -> None:
    """Add the rows to the figures of their source. After a join or a union, that is the first one."""
    above = work.session.graph.ancestry([judged.left_out.origin])
    if scan := next((scan for scan in work.scans if scan.name in above), None):
        scan.rejected[judged.left_out.joint.name] = judged.count


def _what(judged: _Judged) -> str:
    joint, rows = judged.left_out.joint, "1 row" if judged.count == 1 else f"{judged.count:,} rows"
    if isinstance(joint, CheckJoint):
        return f"The check {joint.title} fails on '{joint.label}' for {rows}"
    return f"'{joint.label}' could not read {rows}"


def _first(rows: Rows) -> str:
    """Say where the first of some unreadable rows is, and why it is bad."""
    row = next((batch.slice(0, 1).to_pylist()[0] for batch in rows.batches()), None)
    if row is None or row["file"] is None:
        return ""
    line = "" if row["line"] is None else f", line {row['line']:,}"
    return f"The first is in {row['file']}{line}: {row['reason'].rstrip('.')}."
