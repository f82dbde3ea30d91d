"""Lets a run read a large text file once: under the types of a sample, which are settled before anything commits."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from headrace.contract import AssumesTypes
from headrace.errors import Diagnostics, HeadraceError
from headrace.run.compiling import CompiledProject, with_answers, with_settled_types
from headrace.run.job_graph import independent_groups
from headrace.run.session import Session
from headrace.run.workspace import Workspace
from headrace.spec.model import PythonJoint, SinkJoint


def assumable_sources(
    session: Session, targets: Sequence[str], chains: set[str], rebuilds: bool
) -> dict[str, AssumesTypes]:
    """Return the sources that may assume their types, as nobody would see their job start again.

    `chains` are the sources that other dataflows write. Their jobs are compiled later, with the types of all values.
    """
    if not session.is_local:
        return {}
    sources, found = session.storage.sources, dict[str, AssumesTypes]()
    for group in independent_groups(session, targets, rebuilds):
        names = session.graph.ancestry(group)
        if chains.isdisjoint(names) and all(_may_be_repeated(session, name) for name in names):
            for name in names:
                if isinstance(source := sources.get(name), AssumesTypes):
                    found[name] = source
    return found


def settle_types(work: Workspace) -> None:
    """Settle the assumed types of a job's sources, and set `work.is_outdated` if the job must start again."""
    while work.assumed:
        name, confirmed = work.assumed.pop(), None
        source = work.session.storage.sources[name]
        assert isinstance(source, AssumesTypes)
        # The source raises the error again when the job is compiled anew.
        with suppress(HeadraceError):
            confirmed = source.settle_types()
        if confirmed is None:
            work.is_outdated = True
            continue
        for scan in work.scans:
            if scan.name == name:
                scan.confirm(confirmed)


def settled_for_job(work: Workspace) -> CompiledProject:
    """Return the project with which an outdated job starts again. It may have errors."""
    project, graph = work.project, work.session.graph
    inputs = {name for target in (*work.job.sinks, *work.job.checks) for name in work.inputs(target)}
    sources = project.assumed & inputs | work.lacking_files
    readers = filter(project.joints.__contains__, graph.descendants(sources))
    return with_settled_types(work.session, project, sources, [*inputs, *readers])


def settled_for_run(
    session: Session, project: CompiledProject, targets: Sequence[str], outcomes: Sequence[Workspace]
) -> CompiledProject:
    """Return the project as it compiles with the types that its jobs have settled.

    The outcomes lose the diagnostics that held only under assumed types.
    """
    answers = {
        name: work.project.described[name]
        for work in outcomes
        for name in project.assumed & work.project.described.keys()
        if work.project.described[name] is not project.described[name]
    }
    if not answers:
        return project
    settled = with_answers(session, project, answers, targets)
    outdated = set(project.diagnostics) - set(settled.diagnostics)
    for work in outcomes:
        kept = Diagnostics(found for found in work.project.diagnostics if found not in outdated)
        work.project = replace(work.project, diagnostics=kept)
    return settled


def _may_be_repeated(session: Session, name: str) -> bool:
    """Whether a joint's work can be done twice. A mirror commits in steps, under a digest of its types."""
    joint, storage = session.pipeline.joints[name], session.storage
    if isinstance(joint, PythonJoint) or (isinstance(joint, SinkJoint) and joint.mirror):
        return False
    if storage.catalogs.get(name) in storage.foreign_code:
        return False
    return name not in storage.sources or storage.sources[name].may_be_read_again
