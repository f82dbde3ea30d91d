"""Decides which joints the engine stores, and which it streams."""

from collections import Counter
from collections.abc import Iterable

from headrace.plan.compile import Compiled, CompiledJoint
from headrace.sql.relations import Gate, Generated, Join, Read, Relation, Unseen

_DEEPEST_VIEW = 24
"""Each joint is a view over the last, and DuckDB limits how deep those go."""


def stored_joints(compiled: Compiled, targets: Iterable[str]) -> set[str]:
    """A joint that is read twice is stored, so that both readers see the same rows and its work is done once.

    A source that feeds a join is stored too: the engine may scan it again, and needs its size. So is any joint that
    feeds a subquery: over that joint's own filter, DuckDB may carry along columns that no one uses and were not read.
    """
    joints = [compiled.joints[name] for name in compiled.graph.ancestry(targets)]
    names = {joint.query.result: joint.joint.name for joint in joints}
    reads = Counter(list(targets))
    for joint in joints:
        reads.update(names[relation] for relation in _reads(joint).elements() if relation in names)
    stored = {name for name, count in reads.items() if count > 1}
    stored.update(other for joint in joints if _may_correlate(joint) for other in joint.upstream)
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


def _reads(joint: CompiledJoint) -> Counter[Relation]:
    """How often its SQL reads each joint, CTE and subquery."""
    return Counter(step.target for step in joint.query.steps() if isinstance(step, Read))


def _may_correlate(joint: CompiledJoint) -> bool:
    """Whether its SQL may have a subquery, in an expression or in a join, that refers to the rows around it."""
    steps, reads = joint.query.steps(), _reads(joint)
    return joint.sql is not None and (
        any(relation not in reads for relation in joint.query.relations[:-1])
        or any(isinstance(step, Unseen) for step in steps)
        or any(isinstance(step, Join) and not isinstance(step.right, Read | Generated) for step in steps)
    )


def _scans_once(joint: CompiledJoint) -> bool:
    steps, reads = joint.query.steps(), _reads(joint)
    return all(reads[relation] == 1 for relation in joint.query.relations[:-1]) and not any(
        isinstance(step, Join | Unseen) or (isinstance(step, Gate) and step.kind in ("window", "deduplication"))
        for step in steps
    )
