"""Pushes what the targets need down through the joints, to the table of each source."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from headrace.contract.engine import Binder
from headrace.plan.columns import live_outputs, live_refs
from headrace.plan.compile import Compiled
from headrace.plan.requirements import BlockedFilters, ScanRequirements, carried
from headrace.plan.rules import RULES
from headrace.plan.rules.sharing import merged
from headrace.spec.model import CheckJoint
from headrace.sql.column_refs import ColumnRef
from headrace.sql.predicates import Opaque
from headrace.sql.relations import Read, Subplan, TableScan

MOST_CONDITIONS = 100
"""How many conditions travel from one joint to the next. It keeps the work linear in the length of a chain."""


@dataclass(frozen=True)
class PushdownResult:
    """What pushdown found: the requirements on each source, the columns in use, and the filters left behind."""

    requirements: Mapping[str, ScanRequirements]
    outputs: Mapping[str, list[str] | None]
    """By joint, the outputs that something uses; None where their names are not known."""
    live: Mapping[str, set[ColumnRef]]
    """By source, the columns whose values matter, not counting those that only its own filter needs."""
    blocked: BlockedFilters


def push_down(compiled: Compiled, binder: Binder, targets: Mapping[str, ScanRequirements]) -> PushdownResult:
    joints = compiled.ancestry(targets)
    blocked = BlockedFilters()
    requirements: dict[str, ScanRequirements] = {}
    asked: dict[Subplan, list[ScanRequirements]] = defaultdict(list)
    for name, required in targets.items():
        asked[compiled.joints[name].query.result].append(required)
    relations: list[Subplan] = []
    for joint in joints:
        if isinstance(joint.joint, CheckJoint):
            for read in joint.query.reads():
                asked[read.target].append(ScanRequirements())
        else:
            relations += joint.query.relations

    for relation in reversed(relations):
        pending = [(relation.step, merged(asked[relation], blocked))]
        while pending:
            step, required = pending.pop()
            if isinstance(step, TableScan):
                requirements[step.source] = carried(required, lambda ref: ref, blocked)
            elif isinstance(step, Read):
                asked[step.target].append(_through_read(step, required, blocked))
            elif rule := RULES.get(type(step)):
                pending += zip(step.inputs, rule(step, required, blocked), strict=True)

    conditions = (condition for found in requirements.values() for condition in found.conditions)
    outputs = live_outputs(compiled, binder, targets, (atom.keys for c in conditions for atom in c.dynamic_filters))
    live = {name: live_refs(source, outputs[name]) for name in outputs if (source := compiled.joints[name].source)}
    return PushdownResult(requirements, outputs, live, blocked)


def _through_read(read: Read, required: ScanRequirements, blocked: BlockedFilters) -> ScanRequirements:
    if len(required.conditions) > MOST_CONDITIONS:
        blocked.note_all(required.conditions[MOST_CONDITIONS:], f"{MOST_CONDITIONS} other filters are nearer")
        required = ScanRequirements(required.conditions[:MOST_CONDITIONS], required.distinct)

    def theirs(ref: ColumnRef) -> ColumnRef | Opaque:
        if ref in read.refs:
            return ref.needs[0]
        return ref if ref.computed else Opaque("it also tests a column of another table")

    return carried(required, theirs, blocked)
