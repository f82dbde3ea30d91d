"""Carries what the targets need up through the joints, to a demand on the table of each source."""

from __future__ import annotations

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
from headrace.sql.logic import leaves
from headrace.sql.predicates import DynamicFilter, Opaque
from headrace.sql.relations import Read, Relation, TableScan

MOST_CONDITIONS = 100
"""How many conditions travel from one joint to the next. It keeps the work linear in the length of a chain."""


@dataclass(frozen=True)
class PushdownResult:
    demands: Mapping[str, ScanRequirements]
    """By source."""
    outputs: Mapping[str, list[str] | None]
    """By joint, the outputs that something uses; None where their names are not known."""
    live: set[ColumnRef]
    """The slots of sources whose values matter, not counting those that only a source's own filter needs."""
    stops: BlockedFilters


def push_down(compiled: Compiled, binder: Binder, targets: Mapping[str, ScanRequirements]) -> PushdownResult:
    joints = [compiled.joints[name] for name in compiled.graph.ancestry(targets)]
    stops = BlockedFilters()
    demands: dict[str, ScanRequirements] = {}
    asked: dict[Relation, list[ScanRequirements]] = defaultdict(list)
    for name, demand in targets.items():
        asked[compiled.joints[name].query.result].append(demand)
    for check in (joint for joint in joints if isinstance(joint.joint, CheckJoint)):
        for read in (step for step in check.query.steps() if isinstance(step, Read)):
            asked[read.target].append(ScanRequirements())

    relations = [r for joint in joints if not isinstance(joint.joint, CheckJoint) for r in joint.query.relations]
    for relation in reversed(relations):
        pending = [(relation.step, merged(asked[relation], stops))]
        while pending:
            step, demand = pending.pop()
            if isinstance(step, TableScan):
                demands[step.source] = carried(demand, lambda ref: ref, stops)
            elif isinstance(step, Read):
                asked[step.target].append(_handed_over(step, demand, stops))
            elif rule := RULES.get(type(step)):
                pending += zip(step.inputs, rule(step, demand, stops), strict=True)

    atoms = (atom for demand in demands.values() for found in demand.conditions for atom in leaves(found.predicate))
    outputs = live_outputs(compiled, binder, targets, (atom.keys for atom in atoms if isinstance(atom, DynamicFilter)))
    live = {ref for joint in joints if joint.source for ref in live_refs(joint, outputs[joint.joint.name])}
    return PushdownResult(demands, outputs, live, stops)


def _handed_over(read: Read, demand: ScanRequirements, stops: BlockedFilters) -> ScanRequirements:
    if len(demand.conditions) > MOST_CONDITIONS:
        stops.stop_all(
            ScanRequirements(demand.conditions[MOST_CONDITIONS:]), f"{MOST_CONDITIONS} other filters are nearer"
        )
        demand = ScanRequirements(demand.conditions[:MOST_CONDITIONS], demand.distinct)

    def theirs(ref: ColumnRef) -> ColumnRef | Opaque:
        if ref in read.refs:
            return ref.needs[0]
        return ref if ref.computed else Opaque("it also tests a column of another table")

    return carried(demand, theirs, stops)
