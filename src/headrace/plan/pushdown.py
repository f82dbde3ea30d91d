"""Carries what the targets need up through the joints, to a demand on the table of each source."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from headrace.contract.engine import Binder
from headrace.plan.columns import live_outputs, live_slots
from headrace.plan.compile import Compiled
from headrace.plan.demand import Demand, Stops, carried
from headrace.plan.rules import RULES
from headrace.plan.rules.sharing import merged
from headrace.spec.model import CheckJoint
from headrace.sql.logic import leaves
from headrace.sql.predicates import AmongKeys, Opaque
from headrace.sql.relations import Read, Relation, Table
from headrace.sql.slots import Slot

MOST_CONDITIONS = 100
"""How many conditions travel from one joint to the next. It keeps the work linear in the length of a chain."""


@dataclass(frozen=True)
class Pushed:
    demands: Mapping[str, Demand]
    """By source."""
    outputs: Mapping[str, list[str] | None]
    """By joint, the outputs that something uses; None where their names are not known."""
    live: set[Slot]
    """The slots of sources whose values matter, not counting those that only a source's own filter needs."""
    stops: Stops


def push_down(compiled: Compiled, binder: Binder, targets: Mapping[str, Demand]) -> Pushed:
    joints = [compiled.joints[name] for name in compiled.graph.ancestry(targets)]
    stops = Stops()
    demands: dict[str, Demand] = {}
    asked: dict[Relation, list[Demand]] = defaultdict(list)
    for name, demand in targets.items():
        asked[compiled.joints[name].query.result].append(demand)
    for check in (joint for joint in joints if isinstance(joint.joint, CheckJoint)):
        for read in (step for step in check.query.steps() if isinstance(step, Read)):
            asked[read.target].append(Demand())

    relations = [r for joint in joints if not isinstance(joint.joint, CheckJoint) for r in joint.query.relations]
    for relation in reversed(relations):
        pending = [(relation.step, merged(asked[relation], stops))]
        while pending:
            step, demand = pending.pop()
            if isinstance(step, Table):
                demands[step.source] = carried(demand, lambda slot: slot, stops)
            elif isinstance(step, Read):
                asked[step.target].append(_handed_over(step, demand, stops))
            elif rule := RULES.get(type(step)):
                pending += zip(step.inputs, rule(step, demand, stops), strict=True)

    atoms = (atom for demand in demands.values() for found in demand.conditions for atom in leaves(found.predicate))
    outputs = live_outputs(compiled, binder, targets, (atom.keys for atom in atoms if isinstance(atom, AmongKeys)))
    live = {slot for joint in joints if joint.source for slot in live_slots(joint, outputs[joint.joint.name])}
    return Pushed(demands, outputs, live, stops)


def _handed_over(read: Read, demand: Demand, stops: Stops) -> Demand:
    if len(demand.conditions) > MOST_CONDITIONS:
        stops.stop_all(Demand(demand.conditions[MOST_CONDITIONS:]), f"{MOST_CONDITIONS} other filters are nearer")
        demand = Demand(demand.conditions[:MOST_CONDITIONS], demand.distinct)

    def theirs(slot: Slot) -> Slot | Opaque:
        if slot in read.slots:
            return slot.needs[0]
        return slot if slot.computed else Opaque("it also tests a column of another table")

    return carried(demand, theirs, stops)
