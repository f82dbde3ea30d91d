"""The `diff` command: compare each sink with what its pipeline gives now, and with `--repair` mend it."""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from functools import partial

import pyarrow as pa

from headrace.contract import ChangesRows, Mode
from headrace.errors import Code, Diagnostic, Diagnostics, RunError, has_errors, warning
from headrace.plan.requirements import ScanRequirements
from headrace.run.checkpoints import CheckpointStore, without_mirror
from headrace.run.checks import run_checks
from headrace.run.commands.run import load, report
from headrace.run.compiling import CompiledProject, compile_project
from headrace.run.delivery import Delivery, OpenSink
from headrace.run.job_graph import Job, plan_jobs
from headrace.run.local import LocalExecution
from headrace.run.mirrors.comparison import Compared, compare_sink
from headrace.run.mirrors.stored_rows import UNFIT
from headrace.run.options import RunOptions
from headrace.run.overwrites import hidden_overwrites
from headrace.run.planning import make_plan
from headrace.run.rejects.recording import record_rejects
from headrace.run.results import Differences, SinkComparison
from headrace.run.schema_inference import expect
from headrace.run.session import Session
from headrace.run.sink_reports import report_of, schema_warnings
from headrace.run.strategies.protocol import NextState
from headrace.run.stream import Batches
from headrace.run.verbatim import with_verbatim_text
from headrace.run.widening import widened
from headrace.run.workspace import Workspace
from headrace.run.write_modes import column_named
from headrace.spec.model import SourceJoint

_REBUILD = "Rebuild it with 'headrace run --full-refresh'."


def diff(session: Session, names: Sequence[str], repair: bool) -> Differences:
    """Compare the sinks that `names` lead to. Raises only if the project or the call is invalid."""
    problems, found = Diagnostics(), dict[str, SinkComparison]()
    sinks, rounds = _comparable(session, names, problems), []
    for own, group in _by_limits(session, sinks):
        needed = [*group, *(session.targets.checks_on(group) if repair else ())]
        # The rounds share what a source has read ahead.
        expect(own, [*sinks, *needed], True, {})
        rounds.append((own, group, project := compile_project(own, needed)))
        problems += (problem for problem in project.warnings() if problem not in problems)
    problems.raise_errors()
    Diagnostics(hidden_overwrites(session.pipeline, session.storage, sinks if repair else ())).raise_errors()
    for own, group, project in rounds:
        tasks = []
        for job in plan_jobs(own, group, (), {}, rebuilds=False):
            joints = [*job.sinks, *session.targets.checks_on(job.sinks)]
            tasks.append(own.task(partial(_diff_job, own, project, job, repair, found), joints, job.after))
        problems += report(own, project, session.scheduler.run(tasks)).diagnostics
    comparisons = tuple(found[name] for name in sinks if name in found)
    return Differences(diagnostics=tuple(dict.fromkeys(problems)), comparisons=comparisons)


def _by_limits(session: Session, sinks: list[str]) -> list[tuple[Session, list[str]]]:
    """Return the sinks with the session to compute them in.

    The `limit` of an incremental source bounds one run, and not what the runs add up to. So only a mirror keeps it.
    """
    unlimited = {
        name: replace(joint, selection=replace(joint.selection, limit=None))
        for name, joint in session.pipeline.joints.items()
        if isinstance(joint, SourceJoint) and joint.watermark and joint.selection.limit
    }
    if not unlimited:
        return [(session, sinks)]
    whole = copy(session)
    whole.pipeline = replace(session.pipeline, joints={**session.pipeline.joints, **unlimited})
    mirrors = [name for name in sinks if session.targets.sink_joints[name].mirror]
    return [(session, mirrors), (whole, [name for name in sinks if name not in mirrors])]


def _comparable(session: Session, names: Sequence[str], problems: Diagnostics) -> list[str]:
    """Return the sinks that `names` lead to, but for those of `scd2`."""
    sinks, named = [], session.targets.named(names)
    for name in (reached := session.targets.sinks(names)):
        if (joint := session.targets.sink_joints[name]).write.mode != Mode.SCD2:
            sinks.append(name)
            continue
        message = f"'{joint.label}' is not compared: scd2 keeps versions that its source no longer has."
        if name in named:
            problems.error(Code.UNSUPPORTED, message, "Name the other sinks.", joint.place)
        else:
            problems.append(warning(Code.NOT_COMPARED, message, None, joint.place))
    if named and not reached:
        problems.append(Diagnostic(Code.USAGE, f"No sink reads {', '.join(names)}.", "Name a sink, or what one reads."))
    elif not reached:
        problems.append(warning(Code.USAGE, "There is no active sink, so nothing was compared.", None))
    return sinks


def _diff_job(
    session: Session, project: CompiledProject, job: Job, repair: bool, found: dict[str, SinkComparison], _: object
) -> Workspace:
    """Compare the sinks that share a source, and repair them if asked. Adds their figures to `found`."""
    work = Workspace(session, project, RunOptions(repair=repair), job)
    compared: dict[str, Compared] = {}
    with work.attempt(*job.sinks), work:
        sinks = _open(work)
        compared = _compare(work, sinks)
        differing = {name for name in work.alive(compared) if compared[name].error}
        merges = [sink for sink in sinks if sink.name in differing and _is_merge_to_repair(work, sink.name)]
        record_rejects(work, merges)
        for sink in (sink for sink in merges if sink.name not in work.failed):
            with work.attempt(sink.name), sink.sink:
                _repair_merge(work, sink, compared[sink.name])
    mirrors = [name for name in work.alive(compared) if repair and compared[name].error and project.sinks[name].mirror]
    if mirrors:
        run = load(session, work.project, work.options, replace(job, sinks=tuple(mirrors), adding=frozenset()), [])
        work.diagnostics += run.diagnostics
        work.committed |= run.committed
    for name, each in compared.items():
        found[name] = replace(each.report, repaired=name in work.committed)
        if each.error and name not in work.committed:
            work.diagnostics.append(each.error)
    work.finish()
    return work


def _is_merge_to_repair(work: Workspace, name: str) -> bool:
    return work.options.repair and work.session.targets.sink_joints[name].write.mode == Mode.MERGE


def _open(work: Workspace) -> list[OpenSink]:
    """Open the job's sinks. The checkpoint of one that may be repaired is read before its source is."""
    work.begin("open")
    sinks = []
    for name in work.job.sinks:
        if obstacles := work.project.obstacles_to(work.inputs(name) if work.options.repair else [name]):
            work.fail([name], obstacles)
            continue
        with work.attempt(name):
            plan, store = work.project.sinks[name], None
            sink = work.open_sink(name, write := replace(plan.write, memory_limit=work.memory_limit))
            if _is_merge_to_repair(work, name):
                sink.recover()
                store = CheckpointStore(sink, plan.joint.label) if write.incremental else None
            sinks.append(OpenSink(name, sink, write, work.options, store))
    return sinks


def _compare(work: Workspace, sinks: Sequence[OpenSink]) -> dict[str, Compared]:
    """Compare each sink, and run the checks of those that are to be repaired from these rows."""
    session, names, compared = work.begin("plan"), [sink.name for sink in sinks], {}
    checks = {name: session.targets.checks_on([name]) for name in names if _is_merge_to_repair(work, name)}
    targets = dict.fromkeys([*names, *(check for own in checks.values() for check in own)], ScanRequirements())
    work.project = widened(session, work.project, make_plan(session, work.project, targets)) or work.project
    project = with_verbatim_text(work, sinks, ())
    with LocalExecution(session, make_plan(session, project, targets)) as execution:
        for sink in (sink for sink in sinks if sink.name not in work.failed):
            work.begin("compare")
            with work.attempt(sink.name):
                compared[sink.name] = found = compare_sink(work, execution, project.sinks[sink.name], sink)
                failures = run_checks(work, execution, sink.name) if found.error and sink.name in checks else []
                work.fail([sink.name] if has_errors(failures) else [], failures)
    work.scans += execution.scans()
    work.diagnostics += (found for scan in work.scans for found in scan.warnings)
    return compared


def _repair_merge(work: Workspace, sink: OpenSink, compared: Compared) -> None:
    """Make a merged table equal to the pipeline's rows, in one commit. Its mark stays."""
    session, difference = work.begin("commit"), compared.difference
    joint = session.targets.sink_joints[sink.name]
    if others := session.storage.writers_beside(sink.name):
        message = f"'{joint.label}' was not repaired: that would remove the rows that '{others[0]}' wrote to its table."
        raise RunError(Code.SHARED_TABLE, message, "Rebuild the sinks of the table together, with --full-refresh.")
    if compared.exists and not isinstance(sink.sink, ChangesRows):
        message = f"'{joint.label}' was not repaired: its connector cannot delete rows by key."
        raise RunError(Code.UNSUPPORTED, message, _REBUILD)
    displaced = difference.displaced()
    keys = pa.schema(displaced.schema.field(column_named(key, displaced.schema)) for key in sink.write.keys)
    deleted = displaced.through(partial(_keys, joint.label, keys.names), keys) if compared.exists else None
    tokens, _ = Delivery(sink.sink, difference.changed(), deleted).stage()
    session.control.check()
    written = sink.store.commit_in_place(tokens) if sink.store else sink.sink.commit(tokens, without_mirror(sink.sink))
    work.record_commit(sink.name, done := report_of(joint, written, sink.sink.outcome, NextState()))
    # Every row has its values now, so no old row is left NULL, as after `replace`.
    work.diagnostics += schema_warnings(joint, Mode.REPLACE, done, None)


def _keys(label: str, keys: list[str], batches: Batches) -> Batches:
    for batch in batches:
        if any(key.null_count for key in batch.filter(batch[UNFIT]).select(keys).columns):
            message = f"'{label}' was not repaired: its table has a key that does not fit the pipeline's type."
            raise RunError(Code.LOSSY_WRITE, message, _REBUILD)
        yield batch.select(keys)
