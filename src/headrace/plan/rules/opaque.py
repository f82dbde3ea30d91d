"""A joint that the planner cannot see through asks for everything."""

from headrace.plan.requirements import BlockedFilters, ScanRequirements
from headrace.sql.relations import OpaqueNode


def through_opaque(step: OpaqueNode, demand: ScanRequirements, stops: BlockedFilters) -> list[ScanRequirements]:
    stops.stop_all(demand, step.reason)
    return [ScanRequirements() for _ in step.reads]
