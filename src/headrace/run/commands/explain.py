"""The `compile` and `explain` commands, which plan a run and read no row."""

from collections.abc import Sequence
from dataclasses import replace

import pyarrow as pa

from headrace.contract import HasParts, Pushdown, Source, Verdict
from headrace.errors import Code, Diagnostic, Diagnostics, RunError, located, warning
from headrace.plan.binding import JoinKeys
from headrace.plan.quarantine import unchecked
from headrace.plan.requirements import ScanRequirements
from headrace.plan.scans import IncrementalScan
from headrace.plan.sources import ResolvedSource
from headrace.run.audits import unknown_names
from headrace.run.checkpoints import CheckpointStore
from headrace.run.compiling import CompiledProject, compile_project
from headrace.run.delivery import OpenSink
from headrace.run.folders import expect_files
from headrace.run.job_graph import Job, find_chains, independent_groups
from headrace.run.options import RunOptions
from headrace.run.planning import Plan, make_plan
from headrace.run.results import Compilation, ExplainedFilter, ExplainedMirror, ExplainedScan, Explanation, JointSummary
from headrace.run.session import Session
from headrace.run.strategies import share_out_reads, strategy_for
from headrace.run.strategies.protocol import Strategy
from headrace.run.workspace import Workspace
from headrace.secrets import masked
from headrace.spec.model import CheckJoint
from headrace.sql.logic import TRUE, map_leaves
from headrace.sql.predicates import Atom, Predicate, refs_of
from headrace.sql.quoting import fold

_DRY_RUN = RunOptions(dry_run=True)
_UNKNOWN = Verdict(
    Pushdown.RESIDUAL, "what can be pushed depends on the types of the table's columns, which are not known"
)
_CHOOSING = Verdict(Pushdown.SUPERSET, "it chooses the parents to make requests for, and is checked again")


def compile_all(session: Session, names: Sequence[str] = ()) -> Compilation:
    """Check the project, and tell the columns of each joint. With `names`, only those that a run of them needs."""
    find_chains(session, session.targets.sinks(names), cycles := Diagnostics())
    expect_files(session, session.targets.sinks(names), _DRY_RUN)
    targets = session.targets.ends(names) if names else list(session.pipeline.joints)
    project = compile_project(session, [*targets, *session.targets.checks_on(targets)], sample=True)
    # A joint with a quarantine is shown as it was declared.
    subjects = {
        joint.subject for joint in session.pipeline.joints.values() if isinstance(joint, CheckJoint) and joint.rejects
    }
    joints = {}
    for name, joint in project.joints.items():
        if not isinstance(joint.joint, CheckJoint) and name not in subjects:
            own = project.joints.get(unchecked(session.pipeline, name).name, joint)
            kind = "sink" if name in session.targets.sink_joints else own.joint.type
            joints[name] = JointSummary(kind, own.sql and masked(own.sql), own.upstream, own.columns or ())
    found = dict.fromkeys([*cycles, *_with_unknown_types(session, project), *unknown_names(session, project)])
    return Compilation(diagnostics=tuple(found), joints=joints)


def strictly(compilation: Compilation) -> Compilation:
    """Return the compilation with an error if it has a warning."""
    if not (count := sum(found.severity == "warning" for found in compilation.diagnostics)):
        return compilation
    message = f"The project has {count:,} warning{'s' if count > 1 else ''}, which --strict does not allow."
    error = Diagnostic(Code.STRICT, message, "Follow the hint of each.")
    return replace(compilation, diagnostics=(*compilation.diagnostics, error))


def explain(session: Session, names: Sequence[str], pushdown: bool) -> Explanation:
    """Tell what the next run would ask of each source."""
    targets = session.targets.ends(names)
    targets += session.targets.checks_on(targets if names else session.pipeline.joints)
    expect_files(session, targets, _DRY_RUN)
    project = compile_project(session, targets if names else session.pipeline.joints, sample=True)
    project.diagnostics.raise_errors()
    diagnostics, scans = _with_unknown_types(session, project), []
    mirrors: list[ExplainedMirror] = []
    for group in independent_groups(session, targets):
        job = Job(tuple(name for name in group if name in project.sinks))
        with Workspace(session, project, replace(_DRY_RUN, pushdown=pushdown), job) as work:
            incremental = _next_scans(work, group)
        diagnostics += work.diagnostics
        mirrors += work.mirrors.values()
        plan = make_plan(session, project, dict.fromkeys(group, ScanRequirements()), pushdown, incremental)
        for name in session.graph.ancestry(group):
            if source := project.joints[name].source:
                with located(source.joint.place):
                    storage = session.storage.sources.get(name) if pushdown else None
                    scans.append(_explained(plan, name) if name in plan.planners else _unplanned(source, storage))
    return Explanation(diagnostics=tuple(diagnostics), scans=tuple(scans), mirrors=tuple(mirrors))


def _with_unknown_types(session: Session, project: CompiledProject) -> list[Diagnostic]:
    """Return the diagnostics for a command that reads no row, to which an obstacle is only a warning."""
    found = list(project.diagnostics)
    for name, obstacles in project.obstacles.items():
        for obstacle in obstacles:
            if obstacle.as_warning() not in found:
                message = f"The types of '{session.pipeline.joints[name].label}' are unknown: {obstacle.message}"
                found.append(warning(Code.UNKNOWN_TYPES, message, obstacle.hint, obstacle.place))
    return found


def _next_scans(work: Workspace, targets: Sequence[str]) -> dict[str, IncrementalScan]:
    """Ask the strategies what they would read. A sink whose state cannot be used is shown as on a first run."""
    project = work.project
    instances: dict[type[Strategy], Strategy] = {}
    strategies: dict[str, Strategy] = {}
    for name in work.job.sinks:
        plan = project.sinks[name]
        if (kind := strategy_for(plan, _DRY_RUN)).keeps_state and not project.obstacles_to([name]):
            strategies[name] = strategy = instances.setdefault(kind, kind(work, project))
            with located(plan.joint.place), work.session.storage.sink(plan.joint) as sink:
                first_run = OpenSink(name, sink, plan.write, _DRY_RUN, None)
                try:
                    strategy.resume(replace(first_run, store=CheckpointStore(sink, plan.joint.label)))
                except RunError as error:
                    work.diagnostics += (found.at(plan.joint.place).as_warning() for found in error.diagnostics)
                    strategy.resume(first_run)
    return share_out_reads(work, strategies, targets)[0]


def _explained(plan: Plan, name: str) -> ExplainedScan:
    planner, suppliers = plan.planners[name], plan.suppliers.get(name, [])
    scan = planner.plan()
    if suppliers:
        scan = replace(scan, verdicts=planner.plan(dict.fromkeys(suppliers, JoinKeys(pa.nulls(0)))).verdicts)
    return plan.explained(name, scan)


def _unplanned(source: ResolvedSource, storage: Source | None) -> ExplainedScan:
    """Explain the read of a source whose types are unknown. `storage` is None if pushdown is off."""
    choosing = set(map(fold, storage.parts().described_in)) if isinstance(storage, HasParts) else set[str]()

    def if_choosing(atom: Atom) -> Predicate:
        names = {fold(ref.name) for ref in refs_of(atom)}
        return atom if names and names <= choosing else TRUE

    filters = []
    for clause in source.clauses:
        verdict = _UNKNOWN if map_leaves(clause.predicate, if_choosing) == TRUE else _CHOOSING
        filters.append(ExplainedFilter(masked(clause.sql), str(clause.place), verdict.pushdown.value, verdict.reason))
    return ExplainedScan(source.joint.label, tuple(ref.name for ref in source.base), None, None, tuple(filters))
