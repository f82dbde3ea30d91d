"""Joints that the planner cannot see through, such as Python. They need everything.

before: FROM python_joint WHERE a = 1 LIMIT 5    after: its inputs are read whole
"""

from headrace.plan.requirements import BlockedFilters, ScanRequirements
from headrace.sql.relations import OpaqueNode


def through_opaque(step: OpaqueNode, required: ScanRequirements, blocked: BlockedFilters) -> list[ScanRequirements]:
    blocked.note_all(required.conditions, step.reason)
    return [ScanRequirements() for _ in step.reads]
