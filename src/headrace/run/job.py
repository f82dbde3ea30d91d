"""One job, in six steps: open, plan, extract, stage, commit, acknowledge.

Each step takes the frozen value of the one before, and returns the next. The workspace holds what is open, and records
the sinks that fail, which later steps leave out.
"""

from collections import ChainMap
from collections.abc import Mapping
from dataclasses import replace

from headrace.classes import dataclass
from headrace.contract import Meter, Mode, Sink
from headrace.errors import Code, Diagnostic, RunError, has_errors
from headrace.plan.requirements import ScanRequirements
from headrace.run.assumed_types import settle_types
from headrace.run.checkpoints import CheckpointStore, without_mirror
from headrace.run.checks import run_checks
from headrace.run.compiling import CompiledProject
from headrace.run.delivery import Delivery, OpenSink
from headrace.run.execution import Execution, execution_class
from headrace.run.folders import check_files
from headrace.run.instants import leave_instant_if_loaded
from headrace.run.planning import Plan, make_plan
from headrace.run.results import SinkReport
from headrace.run.sink_reports import report_of, schema_warnings
from headrace.run.strategies import share_out_reads, strategy_for
from headrace.run.strategies.protocol import NextState, Strategy
from headrace.run.stream import Rows
from headrace.run.verbatim import with_verbatim_text
from headrace.run.widening import widened
from headrace.run.workspace import Workspace
from headrace.run.write_modes import rows_sql
from headrace.tables import REPLACING


@dataclass(frozen=True)
class Opened:
    """The sinks that could be opened, and the checks that stand before no sink."""

    sinks: list[OpenSink]
    checks: list[str]


@dataclass(frozen=True)
class Planned:
    """What each source will be asked, and the strategy of each sink."""

    opened: Opened
    project: CompiledProject
    """As `work.project`, with text for the cells that must reach a sink as they were typed."""
    plan: Plan
    strategies: Mapping[str, Strategy]
    readers: Mapping[str, list[Strategy]]
    """By source, the strategies that read it. The engine reads the other sources."""


@dataclass(frozen=True)
class Extracted:
    """The reads that are under way or done."""

    planned: Planned
    execution: Execution
    rows: Mapping[str, Mapping[str | None, Rows]]
    """What the strategies read, by source and sink."""


@dataclass(frozen=True)
class Staged:
    """One sink's rows, which no reader sees yet, and the state that belongs to them."""

    sink: OpenSink
    strategy: Strategy
    delivery: Delivery | None
    """None if there is no row to write."""
    tokens: list[object] | None
    """None while the rows wait on disk, as the sink had no connection to stage them on."""
    state: NextState
    warnings: list[Diagnostic]
    earlier: SinkReport | None = None
    """What the parts before this one have committed."""


def run_job(work: Workspace) -> CompiledProject | None:
    """Load the sinks of `work.job`, and leave the outcome in `work`.

    If a source had guessed too narrow a type for its values, this returns the project to start again with. If types
    that a source assumed do not hold, it commits nothing, and `work.is_outdated`.
    """
    opened = open_sinks(work)
    planned = plan(work, opened)
    if work.is_outdated:
        return None
    if any(strategy.doubts_types for strategy in planned.strategies.values()) and (wider := _widened(work, planned)):
        return wider
    extracted = extract(work, planned)
    staged = stage(work, extracted)
    if work.is_outdated:
        return None
    if any(found.code == Code.BAD_VALUE for found in work.diagnostics) and (wider := _widened(work, planned)):
        return wider  # Only the steps of a first load are committed yet, so the job can start again.
    committed = commit(work, staged)
    acknowledge(work, committed)
    return None


def open_sinks(work: Workspace) -> Opened:
    """Open each sink, clear away what a killed run left there, and read its checkpoint."""
    session, project, sinks = work.begin("open"), work.project, []
    for name in (*work.job.sinks, *work.job.checks):
        if obstacles := project.obstacles_to([name, *session.targets.checks_on([name])]):
            is_skipped = all(found.code == Code.NOTHING_TO_LOAD for found in obstacles)
            (work.skip if is_skipped else work.fail)([name], obstacles)
    for name in work.alive(work.job.sinks):
        with work.attempt(name):
            work.check_rebuild(name)
            own, declared = work.options, project.sinks[name]
            if own.full_refresh and name in work.job.adding:
                own = replace(own, full_refresh=False, after_rebuild=True)
            keeps_state = strategy_for(declared, own).keeps_state
            is_incremental = keeps_state and session.storage.sinks[name].keeps_checkpoint
            write = replace(own.write_for(declared.write), incremental=is_incremental, memory_limit=work.memory_limit)
            write = replace(write, is_frequent=own.follows or name in session.logged)
            sink = work.open_sink(name, write)
            sink.recover()
            origin = declared.joint.origin if sink.keeps_checkpoint else None
            counts_rejects = write.mode == Mode.APPEND and sink.keeps_checkpoint and work.has_rejects(name)
            has_store = keeps_state or origin or counts_rejects
            store = CheckpointStore(sink, declared.joint.label, own, origin) if has_store else None
            if store and name in session.revisions and not store.afresh and not own.after_rebuild:
                leave_instant_if_loaded(session, name, store)
            sinks.append(OpenSink(name, sink, write, own, store))
    return Opened(sinks, work.alive(work.job.checks))


def plan(work: Workspace, opened: Opened) -> Planned:
    """Let each sink's strategy say what it needs, and push that down to the sources with the pipeline's filters."""
    session = work.begin("plan")
    project = with_verbatim_text(work, opened.sinks, opened.checks)
    instances: dict[type[Strategy], Strategy] = {}
    strategies: dict[str, Strategy] = {}
    targets: dict[str, ScanRequirements] = {}
    for sink in opened.sinks:
        if sink.name not in work.failed:
            with work.attempt(sink.name):
                kind = strategy_for(project.sinks[sink.name], sink.options)
                strategy = instances.setdefault(kind, kind(work, project))
                targets[sink.name] = strategy.resume(sink)
                strategies[sink.name] = strategy
    check_files(work, strategies, opened.checks)
    strategies = {name: strategies[name] for name in work.alive(strategies)}
    targets = {name: targets[name] for name in strategies}
    targets |= dict.fromkeys([*opened.checks, *session.targets.checks_on(targets)], ScanRequirements())
    scans, readers = share_out_reads(work, strategies, targets)
    pushed_down = make_plan(session, project, targets, work.options.pushdown, scans)
    return Planned(opened, project, pushed_down, strategies, readers)


def extract(work: Workspace, planned: Planned) -> Extracted:
    """Start the engine, and read the sources. One that streams, or waits for join keys, is read as its sink stages."""
    session, rows = work.begin("extract"), {}
    execution = work.enter_context(execution_class(session)(session, planned.plan))
    behind = [name for name, strategy in planned.strategies.items() if not strategy.is_current(name)]
    inputs = {name: work.inputs(name) for name in (*behind, *planned.opened.checks)}
    logged = {source for name in work.job.sinks if name in session.logged for source in work.inputs(name)}
    for source in planned.plan.planners:
        if not any(source in names for names in inputs.values()):
            execution.scan(source).add(Meter(bytes_read=0, files_read=None if source in logged else 0))
        elif users := work.alive(name for name in inputs if source in inputs[name]):
            with work.attempt(*users):
                if readers := planned.readers.get(source):
                    rows[source] = ChainMap(*(dict(reader.extract(execution, source)) for reader in readers))
                elif source in planned.plan.stored and not planned.plan.suppliers.get(source):
                    execution.prepare(source)
    return Extracted(planned, execution, rows)


def stage(work: Workspace, extracted: Extracted) -> list[Staged]:
    """Run the checks and the pipeline's SQL, and give each sink its rows. Then close and settle every source."""
    work.begin("stage")
    planned, execution, staged = extracted.planned, extracted.execution, []
    for sink in planned.opened.sinks:
        if sink.name not in work.failed:
            with work.attempt(sink.name):
                work.check_intermediates(sink.name)
                staged.append(_stage_sink(work, extracted, sink))
    for check in work.alive(planned.opened.checks):
        with work.attempt(check):
            execution.supply(_supplied(work, extracted, check))
            work.diagnostics += run_checks(work, execution, check)
    execution.close()
    work.scans += execution.scans()
    settle_types(work)
    work.diagnostics += (found for scan in work.scans for found in scan.warnings)
    return staged


def commit(work: Workspace, staged: list[Staged]) -> list[Staged]:
    """Commit the rejects, and then each sink's rows together with its next state. Returns the sinks that committed."""
    session, committed = work.begin("commit"), []
    if any(map(work.has_rejects, (*work.job.sinks, *work.job.checks))):
        from headrace.run.rejects.recording import record_rejects

        record_rejects(work, [each.sink for each in staged])
    for each in (each for each in staged if each.sink.name not in work.failed):
        session.control.check()
        with work.attempt(each.sink.name):
            work.check_rebuild(each.sink.name)
            work.check_intermediates(each.sink.name)
            work.record_commit(each.sink.name, _commit_sink(work, each))
            committed.append(each)
    return committed


def acknowledge(work: Workspace, committed: list[Staged]) -> None:
    """Tell each strategy which state is now durable, and collect its warnings."""
    work.begin("acknowledge")
    for each in committed:
        with work.attempt(each.sink.name):
            work.diagnostics += (*each.warnings, *each.strategy.acknowledge(each.sink, each.state))


def _stage_sink(work: Workspace, extracted: Extracted, sink: OpenSink) -> Staged:
    """Stage a sink's rows. If they come in parts, all but the last are committed here."""
    strategy = extracted.planned.strategies[sink.name]
    if strategy.is_current(sink.name):
        return Staged(sink, strategy, None, [], strategy.next_state(sink, 0), [])
    staged = _stage_part(work, extracted, sink, _supplied(work, extracted, sink.name))
    while staged.state.is_partial:
        work.session.control.check()
        earlier = _commit_sink(work, staged)
        staged = replace(_stage_part(work, extracted, sink, strategy.next_part(sink)), earlier=earlier)
    return staged


def _stage_part(work: Workspace, extracted: Extracted, sink: OpenSink, supplied: Mapping[str, Rows]) -> Staged:
    planned, execution = extracted.planned, extracted.execution
    strategy, declared = planned.strategies[sink.name], planned.project.sinks[sink.name]
    execution.supply(supplied, strategy.sources_of(sink.name))
    failures = run_checks(work, execution, sink.name)
    if has_errors(failures):
        raise RunError.of(failures)
    delivery = strategy.deliver(sink, execution.rows(sink.name, rows_sql(declared)), execution)
    tokens: list[object] | None
    if delivery is None:
        tokens, count = [], 0
    elif sink.name in planned.plan.over_limit:
        tokens, (delivery, count) = None, delivery.spilled()
    else:
        tokens, count = delivery.stage()
    execution.release_supplied()
    return Staged(sink, strategy, delivery, tokens, strategy.next_state(sink, count), failures)


def _commit_sink(work: Workspace, staged: Staged) -> SinkReport:
    """Commit one sink, and close it. With no row and no news, nothing is committed."""
    sink, state, delivery = staged.sink, staged.state, staged.delivery
    joint, written = work.session.targets.sink_joints[sink.name], 0
    with delivery.sink if delivery else sink.sink as target:
        tokens = delivery.stage()[0] if delivery and staged.tokens is None else staged.tokens
        if tokens or state.has_news or (sink.store and sink.store.has_news):
            written = _commit(sink, target, tokens or [], state)
    report = report_of(joint, written, target.outcome if tokens else None, state)
    work.diagnostics += schema_warnings(joint, sink.write.mode, report, work.session.pipeline.invocation)
    return staged.earlier + report if staged.earlier else report


def _commit(sink: OpenSink, target: Sink, tokens: list[object], state: NextState) -> int:
    """Commit rows with their state, and return the number of rows written."""
    empties = sink.write.mode in REPLACING
    if sink.store is None:
        return target.commit(tokens, None if empties else without_mirror(target))
    if state.mirror:
        return sink.store.commit_mirror(target, tokens, state.mirror)
    sink.store.sink = target  # A strategy may have opened the table again, in another mode.
    return sink.store.commit(tokens, state.changes, empties=empties)


def _supplied(work: Workspace, extracted: Extracted, target: str) -> dict[str, Rows]:
    """Return this target's rows of each source that a strategy has read."""
    read = {source: extracted.rows[source] for source in work.inputs(target) if source in extracted.rows}
    return {source: rows.get(target) or rows[None] for source, rows in read.items()}


def _widened(work: Workspace, planned: Planned) -> CompiledProject | None:
    """Return the project with wider types, if a source finds that its values need them."""
    with work.attempt(*work.job.sinks, *work.job.checks):
        return widened(work.session, work.project, planned.plan)
    return None
