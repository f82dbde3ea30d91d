"""Decides which joints the engine stores, and which it streams."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping

from headrace.contract.engine import Binder
from headrace.plan.compile import Compiled, CompiledJoint
from headrace.plan.pushdown import columns_used, tables_read
from headrace.sql.relations import Barrier, Join, OpaqueNode

_DEEPEST_VIEW = 24
"""Each joint is a view over the last, and DuckDB limits how deep those go."""


def stored_joints(compiled: Compiled, targets: Iterable[str]) -> set[str]:
    """Return the joints to store. One that is read twice is, so both readers get the same rows, computed once.

    A source that feeds a join or a subquery is stored too: the engine may scan it again, and needs its size.
    """
    joints = compiled.ancestry(targets)
    names = {joint.query.result: joint.joint.name for joint in joints}
    reads = Counter(list(targets))
    reads.update(names[read.target] for joint in joints for read in joint.query.reads() if read.target in names)
    stored = {name for name, count in reads.items() if count > 1}
    depths: dict[str, int] = {}
    for joint in joints:
        name = joint.joint.name
        depths[name] = 1 + max((depths[other] for other in joint.upstream if other not in stored), default=0)
        if joint.columns is None or depths[name] >= _DEEPEST_VIEW:
            stored.add(name)
    rescanned: set[str] = set()
    for joint in reversed(joints):
        name = joint.joint.name
        if joint.source and name in rescanned:
            stored.add(name)
        elif not _scans_once(joint) or (name in rescanned and name not in stored):
            rescanned.update(joint.upstream)
    return stored


def stored_for_unread_columns(
    compiled: Compiled, binder: Binder, live: Mapping[str, list[str] | None], stored: Collection[str]
) -> set[str]:
    """Return the further joints that DuckDB must store, so that it uses no column that is not `live`.

    Columns are found joint by joint, but streamed joints run as one statement, which DuckDB may prune less well: a
    filter sinks below a union, and the rows are then counted by the union's first column. So DuckDB is asked about each
    such statement. Where it would use more, the joints are stored, and each runs as the query that was analysed.
    """
    unread = {
        name: {column.name for column in compiled.joints[name].columns or ()}.difference(outputs)
        for name, outputs in live.items()
        if outputs is not None
    }
    found: set[str] = set()
    for name, views in _statements(compiled, live, stored).items():
        joint = compiled.joints[name]
        if views and any(unread.get(table) for table in tables_read(compiled, joint, views)):
            used = columns_used(compiled, binder, joint, live[name] or [], views)
            if used is None or any(column in unread[table] for table, column in used):
                found.update(views)
    return found


def _statements(compiled: Compiled, names: Iterable[str], stored: Collection[str]) -> dict[str, list[str]]:
    """For each joint that runs as a statement of its own, the streamed SQL joints inside it, in order."""
    views: dict[str, list[str]] = {}
    for name in compiled.graph.ancestry(names):
        joint = compiled.joints[name]
        inputs = joint.upstream if joint.sql else ()
        streamed = (other for other in inputs if other not in stored and not compiled.joints[other].source)
        views[name] = [view for other in streamed for view in (*views[other], other)]
    inner = {view for found in views.values() for view in found}
    return {name: found for name, found in views.items() if name not in inner}


def _scans_once(joint: CompiledJoint) -> bool:
    reads = Counter(read.target for read in joint.query.reads())
    return all(reads[relation] == 1 for relation in joint.query.relations[:-1]) and not any(
        isinstance(step, Join | OpaqueNode) or (isinstance(step, Barrier) and step.kind in ("window", "deduplication"))
        for step in joint.query.steps()
    )
