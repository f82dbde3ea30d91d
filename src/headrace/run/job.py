"""One job, in six steps: open, plan, extract, stage, commit, acknowledge.

Each step takes the frozen value of the one before, and returns the next. The workspace holds what is open, and records
the sinks that fail, which later steps leave out.
"""

from collections import ChainMap
from collections.abc import Mapping
from dataclasses import dataclass, replace

from headrace.errors import Code, Diagnostic, RunError, has_errors
from headrace.plan.requirements import ScanRequirements
from headrace.plan.scans import IncrementalScan
from headrace.plan.sinks import REPLACING
from headrace.run.checkpoints import CheckpointStore
from headrace.run.checks import failed_checks
from headrace.run.compiling import CompiledProject
from headrace.run.execution import Execution, execution_class
from headrace.run.planning import Plan, make_plan
from headrace.run.results import SinkReport
from headrace.run.strategies import strategy_for
from headrace.run.strategies.protocol import NextState, OpenSink, Strategy
from headrace.run.stream import Rows, RowSpill
from headrace.run.verbatim import with_verbatim_text
from headrace.run.widening import widened
from headrace.run.workspace import Workspace
from headrace.run.write_modes import one_row_a_key, rows_sql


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
    rows: list[object] | Rows
    """The sink's tokens; or the rows on disk, if the sink had no connection to stage them on."""
    state: NextState
    warnings: list[Diagnostic]


def run_job(work: Workspace) -> CompiledProject | None:
    """Load the sinks of `work.job`, and leave the outcome in `work`.

    If a source had guessed too narrow a type for its values, this returns the project to start again with.
    """
    opened = open_sinks(work)
    planned = plan(work, opened)
    extracted = extract(work, planned)
    staged = stage(work, extracted)
    if wider := _widened(work, planned):
        return wider  # Nothing is committed yet, so the job can start again.
    committed = commit(work, staged)
    acknowledge(work, committed)
    return None


def open_sinks(work: Workspace) -> Opened:
    """Open each sink, clear away what a killed run left there, and read its checkpoint."""
    session, project, sinks = work.begin("open"), work.project, []
    for name in (*work.job.sinks, *work.job.checks):
        if obstacles := project.obstacles_to([name, *session.targets.checks_on([name])]):
            work.fail([name], obstacles)
    for name in work.alive(work.job.sinks):
        with work.attempt(name):
            work.check_rebuild(name)
            own, declared = work.options, project.sinks[name]
            if own.full_refresh and name in work.job.adding:
                own = replace(own, full_refresh=False, after_rebuild=True)
            keeps_state = strategy_for(declared, own).keeps_state
            write = replace(own.write_for(declared.write), incremental=keeps_state, memory_limit=work.memory_limit)
            sink = work.enter_context(session.storage.sink(declared.joint, write))
            work.enter_context(session.control.stopping(sink.cancel))
            sink.recover()
            store = CheckpointStore(sink, declared.joint.label, own) if keeps_state else None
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
    targets |= dict.fromkeys([*opened.checks, *session.targets.checks_on(targets)], ScanRequirements())
    scans: dict[str, IncrementalScan] = {}
    readers: dict[str, list[Strategy]] = {}
    for strategy in instances.values():
        for source, scan in strategy.scans(targets).items():
            scans.setdefault(source, scan)
            readers.setdefault(source, []).append(strategy)
    pushed_down = make_plan(session, project, targets, work.options.pushdown, scans)
    return Planned(opened, project, pushed_down, strategies, readers)


def extract(work: Workspace, planned: Planned) -> Extracted:
    """Start the engine, and read the sources. One that streams, or waits for join keys, is read as its sink stages."""
    session, rows = work.begin("extract"), {}
    execution = work.enter_context(execution_class(session)(session, planned.plan))
    inputs = {name: work.inputs(name) for name in (*planned.strategies, *planned.opened.checks)}
    for source in planned.plan.planners:
        if users := work.alive(name for name in inputs if source in inputs[name]):
            with work.attempt(*users):
                if readers := planned.readers.get(source):
                    rows[source] = ChainMap(*(dict(reader.extract(execution, source)) for reader in readers))
                elif source in planned.plan.stored and not planned.plan.suppliers.get(source):
                    execution.prepare(source)
    return Extracted(planned, execution, rows)


def stage(work: Workspace, extracted: Extracted) -> list[Staged]:
    """Run the checks and the pipeline's SQL, and give each sink its rows. Then close every source."""
    work.begin("stage")
    planned, execution, staged = extracted.planned, extracted.execution, []
    for sink in planned.opened.sinks:
        if sink.name not in work.failed:
            with work.attempt(sink.name):
                staged.append(_stage_sink(work, extracted, sink))
    for check in work.alive(planned.opened.checks):
        with work.attempt(check):
            _supply(work, extracted, check)
            work.diagnostics += failed_checks(execution, [check])
    execution.close()
    work.scans += execution.scans()
    work.diagnostics += (found for scan in work.scans for found in scan.warnings)
    return staged


def commit(work: Workspace, staged: list[Staged]) -> list[Staged]:
    """Commit each sink's rows together with its next state. Returns the sinks that committed."""
    session, committed = work.begin("commit"), []
    for each in staged:
        session.control.check()
        with work.attempt(each.sink.name), each.sink.sink:
            work.check_rebuild(each.sink.name)
            label = session.pipeline.joints[each.sink.name].label
            work.record_commit(each.sink.name, SinkReport(label, _commit_sink(each), dict(each.state.watermark)))
            committed.append(each)
    return committed


def acknowledge(work: Workspace, committed: list[Staged]) -> None:
    """Tell each strategy which state is now durable, and collect its warnings."""
    work.begin("acknowledge")
    for each in committed:
        with work.attempt(each.sink.name):
            work.diagnostics += (*each.warnings, *each.strategy.acknowledge(each.sink, each.state))


def _stage_sink(work: Workspace, extracted: Extracted, sink: OpenSink) -> Staged:
    planned, execution = extracted.planned, extracted.execution
    strategy, declared = planned.strategies[sink.name], planned.project.sinks[sink.name]
    _supply(work, extracted, sink.name)
    failures = failed_checks(execution, work.session.targets.checks_on([sink.name]))
    if has_errors(failures):
        raise RunError.of(failures)
    rows = strategy.select(sink, execution.rows(sink.name, rows_sql(declared)))
    rows = one_row_a_key(work, declared, rows)
    held: list[object] | Rows
    if sink.name in planned.plan.over_limit:
        spill = RowSpill.of(rows)
        held, count = spill.rows, spill.count
    else:
        held, count = _send(rows, sink)
    execution.release_supplied()
    return Staged(sink, strategy, held, strategy.next_state(sink, count), failures)


def _commit_sink(staged: Staged) -> int:
    """Return the number of rows written. With no row and no news, nothing is committed."""
    sink, state = staged.sink, staged.state
    tokens = _send(staged.rows, sink)[0] if isinstance(staged.rows, Rows) else staged.rows
    if not (tokens or state.has_news):
        return 0
    if not state.changes:
        return sink.sink.commit(tokens, None)
    assert sink.store is not None, "a strategy that returns state sets `keeps_state`"
    return sink.store.commit(tokens, state.changes, empties=sink.write.mode in REPLACING)


def _supply(work: Workspace, extracted: Extracted, target: str) -> None:
    """Give the engine this target's rows of each source that a strategy has read."""
    read = {source: extracted.rows[source] for source in work.inputs(target) if source in extracted.rows}
    extracted.execution.supply({source: rows.get(target) or rows[None] for source, rows in read.items()})


def _send(rows: Rows, sink: OpenSink) -> tuple[list[object], int]:
    """Stage rows in a sink. A load that goes on from a mark, and has none, leaves the table alone."""
    only_adds = sink.store and sink.store.goes_on and sink.write.mode not in REPLACING
    return rows.stage(sink.sink, even_if_empty=not only_adds)


def _widened(work: Workspace, planned: Planned) -> CompiledProject | None:
    """Return the project with wider types, if a value did not fit and its source can widen them."""
    if any(found.code == Code.BAD_VALUE for found in work.diagnostics):
        with work.attempt(*work.job.sinks, *work.job.checks):
            return widened(work.session, work.project, planned.plan)
    return None
