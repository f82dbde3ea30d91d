"""Asks the storages for the tables of each replication, before a command starts."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from headrace.classes import dataclass
from headrace.contract import Connector, ListedTable, ListsTables
from headrace.errors import Code, Diagnostic, Diagnostics, ProjectError, RunError, located
from headrace.plan.graph import link
from headrace.run.results import FailedSink
from headrace.run.storage import connector_for
from headrace.run.targets import tags_in
from headrace.spec.joints.replications import expand
from headrace.spec.keys import check_known, read_tags
from headrace.spec.model import Catalog, Joint, Pipeline, Replication, SinkJoint
from headrace.spec.table_names import PATH_CATALOGS
from headrace.sql.quoting import fold


@dataclass(frozen=True)
class Expanded:
    """A pipeline with the joints of its replications."""

    pipeline: Pipeline
    failures: tuple[Diagnostic, ...] = ()
    """Why it lacks some joints, such as those of a replication whose tables could not be listed."""
    failed: tuple[FailedSink, ...] = ()
    """The sinks that it lacks, as far as they are known."""


def with_tables(declared: Pipeline, names: Sequence[str] | None) -> Expanded:
    """Expand the replications. One whose tables cannot be listed stops only a command that `names` it, or a reader.

    With None for `names` it stops nothing, and is a warning.
    """
    if not declared.replications:
        return Expanded(declared)
    problems, joints, groups = Diagnostics(declared.diagnostics), dict(declared.joints), dict(declared.groups)
    taken = {fold(name): joint for name, joint in joints.items()}
    broken, replications = set(declared.broken), []
    unlisted: dict[str, tuple[Diagnostic, ...]] = {}
    for replication in declared.replications:
        name, own = replication.name or "", list[Joint]()
        try:
            with problems.collect(replication.place), located(replication.place):
                if _has_catalogs(declared, replication):
                    replication = replace(replication, listed=tuple(_listed(declared, replication)))
                    own = expand(replication, to_paths=declared.catalogs[replication.to].type in PATH_CATALOGS)
        except RunError as error:
            unlisted[fold(name)] = error.diagnostics
        if not own:
            broken |= {name, f"{name}.*"}
        for joint in own:
            if (other := taken.setdefault(fold(joint.name), joint)) is not joint:
                message = f"The joint '{joint.name}' is also defined in {other.place.file}."
                problems.error(Code.DUPLICATE_NAME, message, "Give one of them another 'name'.", joint.place)
            joints[joint.name] = joint
        sinks = [joint for joint in own if isinstance(joint, SinkJoint)]
        replications.append(replication := replace(replication, sinks=tuple(sink.name for sink in sinks)))
        groups |= {name: replication.sinks} if name and own else {sink.label: (sink.name,) for sink in sinks}
    pipeline = replace(declared, joints=joints, groups=groups, replications=tuple(replications))
    pipeline = replace(pipeline, diagnostics=tuple(problems), broken=frozenset(broken))
    return _without(pipeline, unlisted, names) if unlisted else Expanded(pipeline)


def _has_catalogs(pipeline: Pipeline, replication: Replication) -> bool:
    """Whether both of its catalogs could be loaded. Raises for one that is not declared."""
    for key, name in (("from", replication.catalog), ("to", replication.to)):
        if name not in pipeline.broken:
            check_known("catalog", name, pipeline.catalogs, replication.settings.where(key), Code.UNKNOWN_NAME)
    return {replication.catalog, replication.to} <= pipeline.catalogs.keys()


def _listed(pipeline: Pipeline, replication: Replication) -> Sequence[ListedTable]:
    catalog = pipeline.catalogs[replication.catalog]
    if catalog.missing:
        message = f"'{replication.name}' cannot run. {catalog.missing.message}"
        raise RunError.of([replace(catalog.missing, message=message)])
    Diagnostics(catalog.unset).raise_errors()
    with located(catalog.place):
        connector = connector_for(catalog, pipeline)
    return tables_of(connector, catalog)


def tables_of(connector: Connector, catalog: Catalog) -> Sequence[ListedTable]:
    """Ask a catalog for its tables, and raise if it has no such ability."""
    if not isinstance(connector, ListsTables):
        message = f"A {catalog.type} catalog cannot list its tables."
        raise ProjectError(Code.UNSUPPORTED, message, "Declare a source and a sink for each table.")
    return connector.tables()


def _without(
    pipeline: Pipeline, unlisted: Mapping[str, tuple[Diagnostic, ...]], names: Sequence[str] | None
) -> Expanded:
    """Take out the joints that read an `unlisted` replication. Raises if that leaves the command without its work."""
    graph = link(pipeline)
    readers = [name for name, wanted in graph.missing.items() if any(_owner(table) in unlisted for table in wanted)]
    lost = {fold(name) for name in graph.descendants(readers)}
    joints = {name: joint for name, joint in pipeline.joints.items() if fold(name) not in lost}
    failures = tuple(dict.fromkeys(found for errors in unlisted.values() for found in errors))
    rest = replace(pipeline, joints=joints, broken=pipeline.broken | lost)
    if names is None:
        return Expanded(rest, tuple(found.as_warning() for found in failures))
    names = [*names, *_tagged(pipeline, names)]
    asked = {*map(fold, names)}
    reached = map(fold, graph.descendants(name for name in pipeline.joints if fold(name) in asked))
    is_needed = any(_owner(name) in unlisted or name in lost for name in (*asked, *reached))
    if is_needed or not (names or any(isinstance(joint, SinkJoint) for joint in joints.values())):
        Diagnostics(pipeline.diagnostics).raise_errors()
        raise RunError.of(failures)
    return Expanded(rest, () if names else failures)


def _tagged(pipeline: Pipeline, names: Sequence[str]) -> list[str]:
    """Return the joints and the replications that have, or may give a table, one of the tags among `names`."""
    wanted = {fold(tag) for name in names for tag in tags_in(name)}
    declared = [(joint.name, joint.tags) for joint in pipeline.joints.values()]
    for replication in pipeline.replications:
        for keys in (replication.defaults, *(own for _, own in replication.each)):
            declared.append((replication.name or "", read_tags(keys)))
    return [name for name, tags in declared if not wanted.isdisjoint(map(fold, tags))]


def _owner(joint: str) -> str:
    """Return the folded name of the replication that a joint would be part of."""
    return fold(joint.partition(".")[0])
