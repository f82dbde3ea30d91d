"""The pushdown rules: one for each kind of step, which turns the demand on it into a demand on each input.

No rule changes any SQL, so a rule that passes on an empty demand is always right.
"""

from collections.abc import Callable
from typing import Any

from headrace.plan.demand import Demand, Stops
from headrace.plan.rules.groups import through_distinct, through_gate
from headrace.plan.rules.joins import through_join
from headrace.plan.rules.limits import through_limit, through_sort
from headrace.plan.rules.unions import through_combine
from headrace.plan.rules.unseen import through_unseen
from headrace.plan.rules.where import through_where
from headrace.sql.relations import Combine, Distinct, Gate, Join, Limit, Sort, Step, Unseen, Where

RULES: dict[type[Step], Callable[[Any, Demand, Stops], list[Demand]]] = {
    Limit: through_limit,
    Sort: through_sort,
    Distinct: through_distinct,
    Gate: through_gate,
    Where: through_where,
    Join: through_join,
    Combine: through_combine,
    Unseen: through_unseen,
}
"""In the order in which a demand meets them on its way down through one SELECT."""
