"""The pushdown rules: one for each kind of step, which turns the requirements on it into those on each input.

No rule changes any SQL, so a rule that passes on empty requirements is always right.
"""

from collections.abc import Callable
from typing import Any

from headrace.plan.requirements import BlockedFilters, ScanRequirements
from headrace.plan.rules.groups import through_barrier, through_distinct
from headrace.plan.rules.joins import through_join
from headrace.plan.rules.limits import through_limit, through_sort
from headrace.plan.rules.opaque import through_opaque
from headrace.plan.rules.unions import through_union
from headrace.plan.rules.where import through_where
from headrace.sql.relations import Barrier, Distinct, Join, Limit, OpaqueNode, PlanStep, SetOperation, Sort, Where

RULES: dict[type[PlanStep], Callable[[Any, ScanRequirements, BlockedFilters], list[ScanRequirements]]] = {
    Limit: through_limit,
    Sort: through_sort,
    Distinct: through_distinct,
    Barrier: through_barrier,
    Where: through_where,
    Join: through_join,
    SetOperation: through_union,
    OpaqueNode: through_opaque,
}
"""In the order in which requirements meet them on their way down through one SELECT."""
