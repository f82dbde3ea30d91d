"""Takes the joints that need what Headrace lacks out of a pipeline, so that the rest of it runs."""

from collections.abc import Sequence
from dataclasses import replace

from headrace.errors import Diagnostic, Diagnostics, ProjectError
from headrace.plan.graph import link
from headrace.run.replications import Expanded
from headrace.run.results import FailedSink
from headrace.run.targets import Targets
from headrace.spec.model import CheckJoint, Pipeline, SinkJoint, SourceJoint


def without_refused(expanded: Expanded, names: Sequence[str] | None, *, only_reads: bool = False) -> Expanded:
    """Take out the refused joints, and those that read them. Their errors fail a command whose `names` lead to one.

    Raises if that leaves the command without its work. With None for `names`, it has all errors and never raises.
    A command that `only_reads` the named joints does not need the sinks after them.
    """
    pipeline = expanded.pipeline
    if not (refused := _refused(pipeline)):
        return expanded
    graph = link(pipeline)
    targets = Targets(pipeline, graph, Diagnostics(pipeline.diagnostics))
    lost = set(graph.descendants(refused))
    # The steps of a dataflow go with it.
    lost |= {name for name, joint in pipeline.joints.items() if joint.part_of in lost}
    wanted = targets.named(names or ()) if only_reads else targets.ends(names or ())
    needed = graph.ancestry([*wanted, *targets.checks_on(wanted)]) if names else refused
    failures = tuple(dict.fromkeys(refused[name] for name in needed if name in refused))
    if names is not None and failures and lost.issuperset(wanted):
        raise ProjectError.of([*pipeline.diagnostics, *failures])
    groups = {**pipeline.groups, **{name: () for name in pipeline.names if name in lost}}
    used = {catalog for name in refused for catalog in _catalogs_of(pipeline, name)}
    rest = replace(
        pipeline,
        joints={name: joint for name, joint in pipeline.joints.items() if name not in lost},
        groups={group: tuple(name for name in members if name not in lost) for group, members in groups.items()},
        replications=tuple(
            replace(found, sinks=tuple(name for name in found.sinks if name not in lost))
            for found in pipeline.replications
        ),
        catalogs={name: found for name, found in pipeline.catalogs.items() if not (found.missing and name in used)},
    )
    failed = tuple(
        FailedSink(pipeline.joints[name].label, tuple(refused[own] for own in graph.ancestry([name]) if own in refused))
        for name in wanted
        if name in lost
    )
    return Expanded(rest, (*expanded.failures, *failures), failed)


def _refused(pipeline: Pipeline) -> dict[str, Diagnostic]:
    """Return the error of each refused joint. A check or an audit that cannot run refuses the joint that it guards."""
    missing = {name: catalog.missing for name, catalog in pipeline.catalogs.items() if catalog.missing}
    if not (missing or pipeline.refused):
        return {}
    refused = {}
    for name, joint in pipeline.joints.items():
        causes = [pipeline.refused.get(name), *map(missing.get, _catalogs_of(pipeline, name))]
        if cause := next(filter(None, causes), None):
            message = f"'{joint.label}' cannot run. {cause.message}"
            refused[name] = replace(cause.at(joint.place), message=message).outlined()
    pipeline = replace(pipeline, joints={**pipeline.joints, **pipeline.audits})
    graph = link(pipeline)
    while True:
        lost = {name: pipeline.joints[name] for name in graph.descendants(refused)}
        checks = [joint for joint in lost.values() if isinstance(joint, CheckJoint) and joint.subject not in lost]
        if not checks:
            return refused
        for check in checks:
            refused[check.subject] = next(refused[name] for name in graph.ancestry([check.name]) if name in refused)


def _catalogs_of(pipeline: Pipeline, name: str) -> list[str]:
    joint = pipeline.joints[name]
    catalogs = [joint.catalog] if isinstance(joint, SourceJoint | SinkJoint) else []
    if isinstance(joint, SourceJoint | CheckJoint) and joint.rejects:
        catalogs.append(joint.rejects.table.catalog)
    return catalogs
