"""Chooses how a mirror's changes are found, and makes the digest that ties its state to what its rows are made from."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace

import duckdb
import pyarrow as pa

from headrace.classes import dataclass
from headrace.contract import Pushdown, ScanRequest, Source
from headrace.engines.duckdb.types import arrow_type
from headrace.filters import CompareColumns
from headrace.plan.coercion import is_comparable
from headrace.plan.compile import CompiledJoint
from headrace.plan.mirrors import MirrorPlan, obstacle_to_ranges, obstacle_to_reuse
from headrace.plan.requirements import ScanRequirements
from headrace.run.compiling import CompiledProject
from headrace.run.planning import make_plan
from headrace.run.results import ExplainedMirror, ExplainedScan
from headrace.run.workspace import Workspace
from headrace.spec.model import CheckJoint, SourceJoint
from headrace.sql.column_refs import Origin

_MOST_RANGE_COLUMNS = 4


@dataclass(frozen=True)
class Comparing:
    """What a source is to compute checksums of."""

    source: str
    request: ScanRequest
    """The rows and columns that this mirror needs, whatever other sinks of its job do."""
    key: pa.Schema
    """The columns of the source's table that the ranges divide."""
    names: tuple[str, ...]
    """What the sink calls them."""
    explained: ExplainedScan


@dataclass(frozen=True)
class Method:
    """How a mirror's changes are found."""

    explained: ExplainedMirror
    digest: str | None = None
    """A stored state holds only if it has the same. None if no state can tell anything."""
    comparing: Comparing | None = None


def choose_method(work: Workspace, project: CompiledProject, name: str) -> Method:
    """Return the way that reads least: the log; checksums of ranges; the sources' versions; or else every row."""
    plan, sources = project.sinks[name], work.session.storage.sources
    assert plan.mirror is not None
    label, keys = plan.joint.label, plan.mirror.keys
    joints = [project.joints[other] for other in work.inputs(name)]
    if not work.session.storage.sinks[name].keeps_checkpoint:
        return Method(
            ExplainedMirror(label, "whole", "a single file has no place for a checkpoint; a folder has", keys)
        )
    found = _comparing(work, project, name, joints)
    if isinstance(found, Comparing):
        columns = pa.schema(map(project.schemas[found.source].field, found.request.columns))
        reason = f"the database computes a checksum for each range of {', '.join(found.key.names)}"
        explained, joint = ExplainedMirror(label, "compare", reason, keys), project.joints[found.source].joint
        if isinstance(joint, SourceJoint) and joint.reads_log:
            reason = f"the rows are read by {', '.join(found.key.names)}, and compared where the log cannot tell"
            obstacle = _obstacle_to_log(joint, joints)
            explained = (
                instead_of_log(explained, obstacle) if obstacle else replace(explained, changes="log", reason=reason)
            )
        return Method(explained, _digest(project, name, joints, [columns, found.key]), found)
    read = [joint.joint.name for joint in joints if joint.source]
    versions = [sources[other].version() if other in project.schemas else None for other in read]
    if None in versions:
        return Method(ExplainedMirror(label, "whole", found, keys))
    if obstacle := obstacle_to_reuse(joints):
        return Method(ExplainedMirror(label, "whole", obstacle, keys))
    reason = "the version or the list of files of each source tells whether it has changed"
    digest = _digest(project, name, joints, [project.schemas[other] for other in read], versions)
    return Method(ExplainedMirror(label, "version", reason, keys), digest)


def instead_of_log(mirror: ExplainedMirror, obstacle: str) -> ExplainedMirror:
    return replace(mirror, changes="compare", reason=f"the log is not used, as {obstacle}")


def _obstacle_to_log(source: SourceJoint, joints: Sequence[CompiledJoint]) -> str | None:
    """Say why the pipeline's rows could change though the table's do not."""
    if source.table.query or source.native_filter:
        return f"a {'query' if source.table.query else 'native_filter'} can give other rows with no entry in it"
    if obstacle_to_reuse(joints):
        return "a filter asks for the time, so that rows come and go with no entry in it"
    return None


def _comparing(
    work: Workspace, project: CompiledProject, name: str, joints: Sequence[CompiledJoint]
) -> Comparing | str:
    """Return what to compare, or why ranges of keys cannot be."""
    session, mirror = work.session, project.sinks[name].mirror
    assert mirror is not None
    origins = list(mirror.origins.values())
    if obstacle := obstacle_to_ranges(joints, origins):
        return obstacle
    [joint] = (joint.joint for joint in joints if joint.source)
    source = session.storage.sources[joint.name]
    if joint.name not in project.schemas:
        return f"the columns of '{joint.label}' are not known yet"
    if source.checksum_obstacle:
        return f"'{joint.label}' cannot be compared, as {source.checksum_obstacle}"
    if not (session.is_local or source.shares_snapshots):
        return f"Spark's tasks cannot read '{joint.label}' in the snapshot of its checksums"
    if not mirror.keys:
        return "no primary key reaches the sink unchanged, and it has no key_columns"
    if not (columns := _range_columns(project, name, mirror, source)):
        return f"no column of its key comes unchanged from '{joint.label}', in a type that the database orders exactly"
    checks = session.targets.checks_on([name])
    planned = make_plan(session, project, dict.fromkeys([name, *checks], ScanRequirements()), work.options.pushdown)
    planner = planned.planners[joint.name]
    scan = planner.plan()
    # A later filter that the storage applies has nothing left to drop, unless a check takes the rows before it.
    exact = [clause for clause, verdict in scan.verdicts.items() if verdict.pushdown == Pushdown.EXACT]
    if obstacle := obstacle_to_reuse(joints, [c for c in exact if c in planner.source.clauses or not checks]):
        return obstacle
    key = pa.schema((origin.column, planner.schema.field(origin.column).type) for origin in columns)
    read = tuple(dict.fromkeys([*key.names, *scan.plan.request.columns]))
    request = replace(scan.plan.request, columns=read, distinct=False)
    return Comparing(joint.name, request, key, tuple(columns.values()), planned.explained(joint.name, scan))


def _range_columns(project: CompiledProject, name: str, mirror: MirrorPlan, source: Source) -> dict[Origin, str]:
    """Return the key's columns that the source orders as filters do, each with its name in the sink."""
    types = {column.name: arrow_type(column.type or "") for column in project.joints[name].columns or ()}
    found: dict[Origin, str] = {}
    for key, origin in mirror.origins.items():
        kind = project.schemas[origin.source].field(origin.column).type
        if kind == types[key] and is_comparable(kind) and not pa.types.is_floating(kind):
            [verdict] = source.plan(ScanRequest((), (CompareColumns(origin.column, "<", origin.column),))).verdicts
            if verdict.pushdown == Pushdown.EXACT and len(found) < _MOST_RANGE_COLUMNS:
                found.setdefault(origin, key)
    return found


def _digest(
    project: CompiledProject,
    name: str,
    joints: Sequence[CompiledJoint],
    schemas: Sequence[pa.Schema],
    versions: Sequence[str | None] = (),
) -> str:
    """Return a digest of all that turns the sources' rows into the sink's."""
    plan = project.sinks[name]
    assert plan.mirror is not None
    parts: list[object] = [duckdb.__version__, plan.mirror.keys, plan.mirror.settings.marks, plan.write.partition_by]
    parts += (dict(plan.joint.table.options), *versions, *(schema.serialize().to_pybytes() for schema in schemas))
    for compiled in joints:
        parts.append(compiled.sql)
        if isinstance(joint := compiled.joint, SourceJoint):
            parts += (joint.table.query, dict(joint.table.options), joint.native_filter and joint.native_filter.sql)
            parts += joint.varied.items()
        elif isinstance(joint, CheckJoint):
            parts += (joint.severity, dict(joint.types))
    return hashlib.sha256(repr(parts).encode()).hexdigest()
