"""The `run` command: compile the project, divide it into jobs, and have the scheduler run them."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from headrace.contract import Mode
from headrace.errors import Code, Diagnostic, Diagnostics, ProjectError, RunError, has_errors, warning
from headrace.run.assumed_types import assumable_sources, settle_types, settled_for_job, settled_for_run
from headrace.run.audits import audit, unknown_names
from headrace.run.compiling import CompiledProject, compile_project, with_settled_types
from headrace.run.folders import expect_files
from headrace.run.gone_tables import gone_tables
from headrace.run.instants import one_instant
from headrace.run.job import run_job
from headrace.run.job_graph import Job, find_chains, plan_jobs
from headrace.run.logs import Logs
from headrace.run.options import RunOptions
from headrace.run.overwrites import hidden_overwrites
from headrace.run.results import RunReport
from headrace.run.scheduler import Task
from headrace.run.schema_inference import expect_windows, unneeded_sources
from headrace.run.session import Session
from headrace.run.workspace import Workspace
from headrace.tables import REPLACING


def run(session: Session, names: Sequence[str], options: RunOptions) -> RunReport:
    """Load the sinks that `names` lead to. Raises only before anything is written; later failures are reported."""
    targets, problems = session.targets, Diagnostics()
    reached = targets.with_intermediates(targets.sinks(names), options.full_refresh)
    if options.follows and not options.allow_duplicates:
        _check_repeatable(session, reached, problems)
    left_out = targets.left_out(names, options.takes) if options.takes else set()
    everything = [name for name in session.pipeline.joints if name not in left_out]
    sinks = [name for name in reached if name not in left_out]
    checks = targets.checks_on([*sinks, *targets.named(names)] if names else everything)
    checks = [name for name in checks if name not in left_out]
    if options.full_refresh:
        _check_rebuilt_together(session, sinks, problems)
    chains = find_chains(session, sinks, problems)
    inferred_from = expect_windows(session, [*sinks, *checks], options)
    expect_files(session, [*sinks, *checks], options)
    unread = {*chains, *unneeded_sources(session, [*sinks, *checks])}
    compiled = [*sinks, *checks] if names else everything
    assume = assumable_sources(session, [*sinks, *checks], set(chains), options.full_refresh)
    project = compile_project(session, compiled, unread=unread, assume=assume)
    if (unknown := list(unknown_names(session, project))) and project.assumed:
        project = with_settled_types(session, project, project.assumed, compiled)  # A late row may have the column.
        unknown = list(unknown_names(session, project))
    found = dict.fromkeys([*project.diagnostics, *problems, *unknown])
    project = replace(project, diagnostics=Diagnostics(found), inferred_from=inferred_from)
    project.diagnostics.raise_errors()
    Diagnostics(hidden_overwrites(session.pipeline, session.storage, sinks)).raise_errors()
    if not (sinks or checks or left_out):
        hint = "Add a sink, or make a dataflow active; or look at a joint's rows with 'headrace preview NAME'."
        if targets.named(names):
            message = f"No sink reads {', '.join(names)}, so there is nothing to write."
            raise ProjectError(Code.USAGE, message, hint).outlined()
        message = "There is no active sink, so nothing was written."
        project.diagnostics.append(warning(Code.USAGE, message, hint).outlined())
    jobs, tasks = plan_jobs(session, sinks, checks, chains, options.full_refresh), []
    logs = Logs(session, project, options, jobs)
    with logs.loading(), one_instant(session, project, jobs, logs.sources) as warnings:
        logs.read()
        unchanged = _unchanged(session, project, options, jobs)
        for job in jobs:
            if job.number in unchanged:
                tasks.append(Task(partial(_done, unchanged[job.number])))
            else:
                joints = [*job.sinks, *job.checks, *targets.checks_on(job.sinks)]
                tasks.append(session.task(partial(load, session, project, options, job), joints, job.after))
        outcomes = session.run(tasks)
    committed = {name for work in outcomes for name in work.committed}
    logs.release(committed)
    project = settled_for_run(session, project, compiled, outcomes)
    if has_errors(project.diagnostics) and not committed:
        session.control.failed.clear()
        project.diagnostics.raise_errors()
    project.diagnostics.extend([*logs.warnings, *warnings])
    for replication in session.pipeline.replications:
        if set(replication.sinks) <= set(sinks) and not committed.isdisjoint(replication.sinks):
            project.diagnostics.extend(gone_tables(session, replication, options.complete_listings))
    return report(session, project, outcomes)


def load(
    session: Session, project: CompiledProject, options: RunOptions, job: Job, earlier: list[Workspace]
) -> Workspace:
    """Run one job, and again for as long as it finds other types. `earlier` are the outcomes that it waited for."""
    while True:
        work, wider = Workspace(session, project, options, job), None
        work.failed.update(*(other.failed for other in earlier))
        work.committed.update(*(other.committed for other in earlier))
        with work.attempt(*job.sinks, *job.checks), work:
            if job.is_chained:
                work.project = _compiled_now(work)
            work.project.diagnostics.raise_errors()
            wider = run_job(work)
        settle_types(work)  # A job that failed may not have come so far.
        if work.is_outdated:
            wider = settled_for_job(work)
        if wider is None:
            work.finish()
            return work
        project, job = replace(wider, assumed=frozenset()), replace(job, is_chained=False)


def _unchanged(
    session: Session, project: CompiledProject, options: RunOptions, jobs: Sequence[Job]
) -> dict[int, Workspace]:
    """Return the outcomes of the mirrors that need no job. A run with no mirror imports none of their code."""
    if not any(sink.mirror for sink in project.sinks.values()):
        return {}
    from headrace.run.unchanged_mirrors import unchanged_jobs

    return unchanged_jobs(session, project, options, jobs)


def _done(outcome: Workspace, _: list[Workspace]) -> Workspace:
    return outcome


def _check_repeatable(session: Session, sinks: Sequence[str], problems: Diagnostics) -> None:
    """Add an error if one of `sinks` would get all of its rows again in each round."""
    for joint in map(session.targets.sink_joints.__getitem__, sinks):
        if joint.write.mode == Mode.APPEND and not joint.write.incremental:
            message = f"'{joint.label}' appends with no watermark, so each round would add all rows again."
            hint = "Use the mode mirror, or a watermark; or, if this is meant, add --allow-duplicates."
            problems.append(Diagnostic(Code.USAGE, message, hint, joint.place).outlined())


def _check_rebuilt_together(session: Session, sinks: Sequence[str], problems: Diagnostics) -> None:
    """Add an error for each of `sinks` whose rebuilding would remove the rows of a sink that is not among them."""
    for name in sinks:
        joint, writers = session.targets.sink_joints[name], session.storage.writers_beside(name)
        if joint.write.mode not in REPLACING and (left_out := [other for other in writers if other not in sinks]):
            others = ", ".join(f"'{other}'" for other in left_out)
            message = f"Rebuilding '{name}' would remove the rows that {others} wrote to the same table."
            command = f"headrace run {' '.join([name, *writers])} --full-refresh{session.pipeline.invocation}"
            problems.error(Code.SHARED_TABLE, message, f"Rebuild them together: {command}", joint.place)


def _compiled_now(work: Workspace) -> CompiledProject:
    """Compile a chained dataflow, whose sources the earlier jobs may have created or changed."""
    session, [name] = work.session, work.job.sinks
    if failed := sorted(work.job.writers - work.committed):
        message = f"'{session.pipeline.joints[name].label}' was not run: it reads what '{failed[0]}' failed to write."
        raise RunError(Code.READ_FAILED, message, "Mend that, and run again.").outlined()
    project = compile_project(session, work.inputs(name), in_job=True)
    project.diagnostics.raise_errors()
    return replace(project, inferred_from=work.project.inferred_from)


def report(session: Session, project: CompiledProject, outcomes: Sequence[Workspace]) -> RunReport:
    """Gather the outcomes of jobs, in their order, and audit what they have written."""
    diagnostics = project.warnings()
    for work in outcomes:
        if work.project is not project:
            diagnostics += work.project.warnings()
        diagnostics += work.diagnostics
    committed = {name for work in outcomes for name in work.committed}
    diagnostics += audit(session, committed, partial(run, options=RunOptions()))
    scans = [scan for work in outcomes for scan in work.scans]
    return RunReport(
        diagnostics=tuple(dict.fromkeys(diagnostics)),
        scans=tuple(scan.report for scan in scans),
        sinks=session.control.sinks(),
        explained=tuple({scan.name: scan.explained for scan in scans if scan.explained}.values()),
        mirrors=tuple(mirror for work in outcomes for mirror in work.mirrors.values()),
    )
